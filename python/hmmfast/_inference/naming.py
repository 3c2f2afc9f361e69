"""Parameters under the names of the user's own states, columns, inputs and symbols."""

from collections.abc import Callable, Sequence

import numpy as np

from hmmfast._data.frames import Names, listed
from hmmfast._data.state_labels import StateNames
from hmmfast._inference.core import Core
from hmmfast._util.parameters import COLUMNS, Group
from hmmfast._util.report import Report

_AXES_OF_STATES = {"transition": 2, "initial": 1}
_MOST_STATES_LISTED = 64


def labels_of(core: Core, states: StateNames | None) -> list[str]:
    """As `parameter_names`, but as in "step.means.slopes[resting, water]"."""
    return [label for group in core.parameters.groups for label in _labels(group, core.reader.names, states)]


def parameter_report(core: Core, labels: Callable[[], list[str]], states: StateNames | None) -> Report:
    notes = [f"{core.family.class_name} HMM, {core.n_states} states" + (f": {listed(states)}" if states else "")]
    if core.reader.names:
        notes.append(f"columns: {listed(core.reader.names)}")
    if core.stays is not None:
        notes.append(f"minimum stay: {core.stays.minimum}")
    if core.n_states > _MOST_STATES_LISTED:
        return Report(notes, [], [])
    rows = [[name, f"{value:.7g}"] for name, value in zip(labels(), core.parameters.theta, strict=True)]
    return Report([*notes, described_start(core)], ["parameter", "value"], rows)


def described_start(core: Core) -> str:
    if core.is_stationary or core.has_opening:
        return f"initial law: {'stationary' if core.is_stationary else 'by its inputs'}"
    return f"initial law: {np.array2string(core.initial, precision=3, suppress_small=True)}"


def _count_axes_of_states(group: Group, n_states: int) -> int:
    """Of its first axes. The table has a column for each state, so a parameter of one state lies in that column."""
    if (count := _AXES_OF_STATES.get(group.name.partition(".")[0])) is not None:
        return count
    firsts = np.unravel_index(group.entries, group.shape)[0]
    return int(group.shape[0] == n_states and (group.slots % n_states == firsts[:, None]).all())


def _labels(group: Group, columns: Names | None, states: StateNames | None) -> list[str]:
    name = group.name
    if columns is not None and group.part is not None:
        own_name, own_columns = group.part
        columns = columns[own_columns]
        name = f"{columns[0]}.{own_name}" if len(columns) == 1 else name
    if not group.shape:
        return [name]
    axes: list[Sequence[object] | None] = [None] * (len(group.shape) - len(group.axes))
    axes += [columns if own == COLUMNS else own for own in group.axes]
    if states is not None:
        count = _count_axes_of_states(group, len(states))
        axes[:count] = [states] * count
    indices = [
        [str(index if labels is None else labels[index]) for index in along.tolist()]
        for labels, along in zip(axes, np.unravel_index(group.entries, group.shape), strict=True)
    ]
    return [f"{name}[{', '.join(entry)}]" for entry in zip(*indices, strict=True)]
