"""`hmmlearn._hmmc`: what lies below a subclass's hooks. Its scaled functions take no logarithms, and are left alone.

The arguments are named as the host's are. The start and the transitions are probabilities even here.
"""

from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import xlogy

from hmmcore.base.types import Floats, Integers, Observations
from hmmcore.compat.lattices import log_counts, log_sums, propagate
from hmmcore.compat.lookup import Lookup
from hmmcore.compat.symbolic import MAX_STATES, decode_symbols
from hmmcore.emissions.base import Emission
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.viterbi import viterbi_forward
from hmmfast.accel._arrays import WORKERS, finite, is_table, log_table, total_of
from hmmfast.accel._patches import Patches, require

# The least T N^2 that repays a call.
_WORTH_SUMMING = 400
_WORTH_DECODING = 20_000
_LONG = 4096  # a sequence up to this length is decoded with the host's own additions
# Beyond this log-likelihood, differences of lattices are mostly rounding, so only the host has the host's answer.
_LARGEST = 1e9


def patch(patches: Patches, module: ModuleType) -> None:
    for function in (forward_log, backward_log, compute_log_xi_sum, viterbi):
        patches.accelerate(module, function.__name__, function)


def _checked(transmat: Any, log_frameprob: Any, least_work: int) -> tuple[Floats, Floats]:
    require(is_table(log_frameprob) and log_frameprob.size * log_frameprob.shape[1] >= least_work)
    n_states = log_frameprob.shape[1]
    return finite(transmat, (n_states, n_states), 0), log_table(log_frameprob)


def _modest(log_prob: Any) -> float:
    require(abs(log_prob) < _LARGEST)
    return float(log_prob)


def _log(probabilities: Floats) -> Floats:
    """By the C library, as the host's is. NumPy's own may differ in the last bit, which decides ties."""
    return np.asarray(xlogy(1.0, probabilities), np.float64)


def forward_log(startprob: Any, transmat: Any, log_frameprob: Any) -> tuple[float, Floats]:
    transition, log_density = _checked(transmat, log_frameprob, _WORTH_SUMMING)
    lattice = np.empty(log_density.shape)
    propagate(_log(finite(startprob, transition.shape[:1], 0)), transition, log_density, lattice)
    with np.errstate(over="ignore"):
        lattice += log_density
    return _modest(log_sums(lattice[-1:])[0]), lattice


def backward_log(startprob: Any, transmat: Any, log_frameprob: Any) -> Floats:
    transition, log_density = _checked(transmat, log_frameprob, _WORTH_SUMMING)
    require(np.shape(startprob) == transition.shape[:1])
    lattice = np.empty(log_density.shape)
    propagate(np.zeros(len(transition)), transition.T, log_density[::-1], lattice[::-1])
    _modest(lattice[0].max())
    return lattice


def compute_log_xi_sum(fwdlattice: Any, transmat: Any, bwdlattice: Any, log_frameprob: Any) -> Floats:
    transition, log_density = _checked(transmat, log_frameprob, _WORTH_SUMMING)
    log_alpha, log_beta = log_table(fwdlattice), log_table(bwdlattice)
    require(log_alpha.shape == log_beta.shape == log_density.shape)
    with np.errstate(over="ignore"):
        log_future = log_beta[1:] + log_density[1:]
    log_future -= _modest(log_sums(log_alpha[-1:])[0])
    return log_counts(log_alpha[:-1], transition, log_future)


def compute_posteriors_log(self: Any, fwdlattice: Any, bwdlattice: Any) -> Floats:
    require(is_table(fwdlattice) and is_table(bwdlattice) and fwdlattice.dtype == np.float64)
    logs = log_table(fwdlattice + bwdlattice)
    totals = log_sums(logs)
    _modest(totals.min())
    logs -= totals[:, None]
    with np.errstate(under="ignore"):
        return np.exp(logs, out=logs)


def viterbi(startprob: Any, transmat: Any, log_frameprob: Any) -> tuple[float, Any]:
    transition, log_density = _checked(transmat, log_frameprob, _WORTH_DECODING)
    initial = finite(startprob, transition.shape[:1], 0)
    return best_paths(transition, initial, Precomputed(len(initial)), log_density, None)


def best_paths(
    transition: Floats, initial: Floats, kernel: Emission, observations: Observations, offsets: Integers | None
) -> tuple[float, Any]:
    states = np.empty(len(observations), np.intp)
    log_probs = viterbi_forward(_log(transition), _log(initial), kernel, observations, offsets, WORKERS, states, True)
    return total_of(log_probs), states


def best_paths_of_symbols(
    transition: Floats, initial: Floats, table: Floats, symbols: Observations, offsets: Integers | None
) -> tuple[float, Any]:
    if offsets is None and len(symbols) > max(_LONG, 8 * table.size) and len(initial) <= MAX_STATES and table.max() < 1:
        run = np.ascontiguousarray(symbols.reshape(-1), np.int64)
        states = np.empty(len(symbols), np.int64)
        log_prob = decode_symbols(_log(transition), _log(initial), table, run, WORKERS, states)
        if log_prob > -np.inf:
            return log_prob, states
    return best_paths(transition, initial, Lookup(table), symbols, offsets)
