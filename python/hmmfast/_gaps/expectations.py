"""The E-step across gaps.

A gap step's log-densities depend on every number of the model, so they have no sufficient statistics. But the gradient
of the log-likelihood is a linear function of the usual ones, and those are given the values that make it come out
right. The rest of them, the counts and the moments of the lags, only set the length of the M-step, and are taken from
an interpolated series. The M-step is then an EM-gradient step, whose fixed points are those of the true likelihood.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hmmcore import smoother
from hmmcore._types import LogProbs
from hmmcore.emissions.labelled import Labelled
from hmmcore.emissions.patches import Patches
from hmmcore.gaps.gradient import Differentiated
from hmmfast._checks import Floats, batches
from hmmfast._gaps.bridge import Bridge, in_plain_transitions, patched
from hmmfast._sequences import Sequences

if TYPE_CHECKING:
    from hmmfast.model import HMM

_INFORMATIVE_STEPS = 32  # of a gap, before the next observed value


def expect(
    model: "HMM", data: Sequences, workers: int, known_states: Floats | None = None
) -> tuple[LogProbs, Floats, Floats, Floats]:
    """As hmmcore.smoother.expect. `known_states` is NaN where the state is not known."""
    bridge = Bridge.of(model, data)
    if known_states is not None:
        bridge = replace(bridge, known_states=np.nan_to_num(known_states, nan=-1).astype(np.int32))
    forward = Differentiated(bridge.filter())
    weights = np.zeros(forward.log_densities.shape)
    kernel, values = patched(model, data.values, bridge.steps, Patches(forward.log_densities, weights))
    if known_states is not None:
        kernel, values = Labelled(kernel), np.column_stack([values, known_states])
    log_probs, transitions, first_states, statistics = smoother.expect(
        model._chain, kernel, values, data.offsets, workers
    )
    if np.min(log_probs) == -np.inf:
        return log_probs, transitions, first_states, statistics
    n = model.n_states
    counts = gap_counts(bridge, model._raw(), weights, forward.gradient(weights)[0])
    transitions = transitions + in_plain_transitions(counts[:n], model.transition)
    return log_probs, transitions, first_states + counts[n], statistics + counts[n + 1 :]


def gap_counts(bridge: Bridge, raw: Floats, weights: Floats, gradient: Floats) -> Floats:
    """What the gap steps add to N rows of expected transitions, one of first states, and the emission's statistics.

    `weights` is their posterior, and `gradient` that of their weighted log-densities, in the bridge's numbers.
    """
    n, p = bridge.n_states, bridge.n_lags
    variances, centres = raw[n + p + 1], raw[n + p + 2 : n + 2 * p + 2]
    moments = _lag_moments(bridge, weights, centres, variances)
    on_intercepts, on_coefficients, on_variances = gradient[n], gradient[n + 1 : n + p + 1], gradient[n + p + 1]
    residuals = variances * on_intercepts
    products = variances * (on_coefficients - centres * on_intercepts)
    squares = variances * (moments[0] + 2 * variances * on_variances)
    return np.vstack([gradient[:n], gradient[-1], moments, residuals, products, squares])


def _lag_moments(bridge: Bridge, weights: Floats, centres: Floats, variances: Floats) -> Floats:
    """For each state, as a column, the lower triangle of the weighted sum of u u^T, for u = (1, lags - centres)."""
    series, p = bridge.extended, bridge.n_lags
    steps = bridge.steps + len(bridge.past.values)
    sums, lower = np.zeros((bridge.n_states, p + 1, p + 1)), np.tril_indices(p + 1)
    missing = np.flatnonzero(np.isnan(series))
    edges = np.column_stack([missing - 1, missing + 1]).ravel().clip(0, max(len(series) - 1, 0))
    edges = edges[~np.isnan(series[edges])]
    if len(edges) == 0:
        return sums[:, *lower].T

    starts = np.append(0, bridge.starts + len(bridge.past.values))
    has_lags = steps - starts[starts.searchsorted(steps, "right") - 1] >= p
    next_edges = np.append(edges, np.inf)[edges.searchsorted(steps)]
    is_informative = has_lags & (~np.isnan(series[steps]) | (next_edges - steps <= _INFORMATIVE_STEPS))
    steps, weights = steps[is_informative], weights[is_informative]
    for rows in batches(len(steps), p + 1):
        places = steps[rows] - np.arange(p + 1)[:, None]
        columns = series[places]
        is_missing = np.isnan(columns)
        columns[is_missing] = np.interp(places[is_missing], edges, series[edges])
        # An interpolated lag lacks at least its own noise.
        lacks = is_missing[1:] @ weights[rows] * variances
        for state, total in enumerate(sums):
            centred = columns - np.append(0, centres[:, state])[:, None]
            centred[0] = 1
            total += (centred * weights[rows, state]) @ centred.T + np.diag(np.append(0, lacks[:, state]))
    return sums[:, *lower].T
