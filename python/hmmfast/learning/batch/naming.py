"""Parameters under the names of the user's own columns, inputs and symbols."""

import numpy as np

from hmmfast._data.frames import Names
from hmmfast._util.parameters import COLUMNS, Group
from hmmfast.model import HMM
from hmmfast.parametric import ParametricHMM


def labels_of(model: HMM) -> list[str]:
    """As `parameter_names`, but as in "step.means.slopes[0, water]" wherever the model has such names."""
    if isinstance(model, ParametricHMM):
        return model.parameter_names
    return [label for group in model.core.parameters.groups for label in _labels(group, model.columns)]


def _labels(group: Group, columns: Names | None) -> list[str]:
    name = group.name
    if columns is not None and group.part is not None:
        own_name, own_columns = group.part
        columns = columns[own_columns]
        name = f"{columns[0]}.{own_name}" if len(columns) == 1 else name
    if not group.shape:
        return [name]
    axes = [None] * (len(group.shape) - len(group.axes)) + [columns if own == COLUMNS else own for own in group.axes]
    indices = [
        [str(index if labels is None else labels[index]) for index in along.tolist()]
        for labels, along in zip(axes, np.unravel_index(group.entries, group.shape), strict=True)
    ]
    return [f"{name}[{', '.join(entry)}]" for entry in zip(*indices, strict=True)]
