"""Transition probabilities against an input, with their intervals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hmmfast._data.frames import listed
from hmmfast._data.inputs import Key, keys_of
from hmmfast._util.checks import Floats
from hmmfast.learning.batch.result import FitResult
from hmmfast.model import HMM
from hmmfast.plot._canvas import grid, state_colours
from hmmfast.plot._fits import fitted_model
from hmmfast.plot._timeline import plain, state_title

_N_POINTS = 41


def _inputs_along(result: FitResult, key: Key | None) -> tuple[str, Floats, Floats]:
    """A title, points over the input's range, and the columns of the transition's sources at those."""
    core = result.model.core
    sources = core.transition.sources(core.is_stationary)
    keys = keys_of(sources)
    if not keys:
        raise ValueError('the transitions depend on no input: fit them with on={"transition": [...]}, or with time=')
    if key not in keys and not (key is None and len(keys) == 1):
        raise ValueError(f"input is {key!r}, but it must be one that the transitions depend on: {listed(keys)}")
    index = 0 if key is None else keys.index(key)
    title = plain(keys[index]) if isinstance(keys[index], str) else f"input {keys[index]}"
    data = result.fitted_data
    inputs = np.delete(core.form.transition_inputs(data.values), data.starts, axis=0)
    if len(inputs) == 0:
        raise ValueError("the data has no transitions, since each of its sequences is one step long")
    if sources[0].is_time:
        gaps = np.linspace(0, (inputs[:, 0] - inputs[:, 1]).max(), _N_POINTS)
        return f"gap in {title}", gaps, np.column_stack([gaps, np.zeros(_N_POINTS)])
    points = np.linspace(inputs[:, index].min(), inputs[:, index].max(), _N_POINTS)
    rows = np.tile(inputs.mean(axis=0), (_N_POINTS, 1))
    rows[:, index] = points
    return title, points, rows


def transitions(result: FitResult, input: Key | None = None, ax: Any = None, *, level: float = 0.95) -> Axes:
    """Draw each transition's probability against one input, in a band of intervals. Other inputs are at their means.

    `input` is a name or a position, and may be left out if there is only one. Under Rates the axis is the gap between
    two times. There is a panel for each entry of the matrix, and the first is returned; `ax` has one for each.
    """
    n = fitted_model(result).n_states
    title, points, rows = _inputs_along(result, input)

    def matrices(model: HMM) -> Floats:
        return model.core.transition.matrices(rows, slice(0, len(rows)))

    axes = np.reshape(np.array(grid(ax, n, n, (3.2, 2.4) if n < 4 else (2, 1.6), sharex=True, sharey=True)), (n, n))
    estimate, _, lower, upper = result.derive(matrices, level)
    colours, names = state_colours(n), result.model.state_names
    for (source, target), panel in np.ndenumerate(axes):
        colour = tuple(colours[source])
        band = lower[:, source, target].clip(0, 1), upper[:, source, target].clip(0, 1)
        panel.fill_between(points, *band, color=colour, alpha=0.25, linewidth=0)
        panel.plot(points, estimate[:, source, target], color=colour)
        panel.set_title(
            f"{state_title(source, names)} → {target if names is None else plain(names[target])}", size="medium"
        )
        panel.set(ylim=(-0.02, 1.02), xlabel=title * (source == n - 1), ylabel="probability" * (target == 0))
    return axes[0, 0]
