"""The E-step across gaps.

A gap step's log-densities depend on every number of the model, so they have no sufficient statistics. But the gradient
of the log-likelihood is a linear function of the usual ones, and those are given the values that make it come out
right. The rest of them, the counts and the moments of the lags, only set the length of the M-step, and are taken from
a series that is roughly filled in. The M-step is then an EM-gradient step, whose fixed points are those of the true
likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hmmcore import smoother
from hmmcore.base.types import LogProbs
from hmmcore.emissions.labelled import Labelled
from hmmcore.emissions.patches import Patches
from hmmcore.gaps.gradient import Differentiated
from hmmfast._data.past import NO_PAST
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps.bridge import Bridge, in_plain_transitions, patched
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats
from hmmfast._util.table import transition_part


def expect(
    model: ModelParts, data: Sequences, workers: int, known_states: Floats | None = None
) -> tuple[LogProbs, Floats, Floats, Floats]:
    """As hmmcore.smoother.expect. `known_states` is NaN where the state is not known."""
    bridge = Bridge.of(model, data)
    if known_states is not None:
        bridge = replace(bridge, known_states=np.nan_to_num(known_states, nan=-1).astype(np.int32))
    forward = Differentiated(bridge.filter())
    weights = np.zeros(forward.log_densities.shape)
    kernel, values = patched(model, data.values, bridge.steps, Patches(forward.log_densities, weights))
    if known_states is not None:
        kernel = Labelled(kernel)
        values = np.column_stack([values, known_states])
    log_probs, transitions, first_states, statistics = smoother.expect(
        model.chain, kernel, values, data.offsets, workers
    )
    if np.min(log_probs) == -np.inf:
        return log_probs, transitions, first_states, statistics
    n = model.n_states
    counts = gap_counts(forward, model.table(), weights).counts
    return log_probs, transitions + counts[:n], first_states + counts[n], statistics + counts[n + 1 :]


class GapCounts(NamedTuple):
    counts: Floats
    """What the gap steps add to N rows of d log L / dQ, one of first states, and the emission's statistics."""
    on_entry: Floats | None
    """The derivative in the numbers of the mixture that the filter started from, if any."""


def gap_counts(
    forward: Differentiated,
    table: Floats,
    weights: Floats,
    on_exit: Floats | None = None,
    following: Floats = NO_PAST.values,
) -> GapCounts:
    """`weights` is the gap steps' posterior. The last two are as Differentiated.gradient takes them."""
    n = table.shape[1]
    p = forward.order
    design = np.ascontiguousarray(table[n + p + 1 : n + 2 * p + 2])
    gradient, on_entry, moments = forward.gradient(weights, design, on_exit, following)
    variances, centres = design[0], design[1:]
    on_intercepts = gradient[n]
    on_coefficients = gradient[n + 1 : n + p + 1]
    on_variances = gradient[n + p + 1]
    residuals = variances * on_intercepts
    products = variances * (on_coefficients - centres * on_intercepts)
    squares = variances * (moments[0] + 2 * variances * on_variances)
    transitions = in_plain_transitions(gradient[:n], transition_part(table))
    return GapCounts(np.vstack([transitions, gradient[-1], moments, residuals, products, squares]), on_entry)
