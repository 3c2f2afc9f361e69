"""librosa's `viterbi`, `viterbi_discriminative`, `viterbi_binary` and `pyin` all end in one private kernel."""

import functools
import sys
from types import ModuleType
from typing import Any

import numpy as np

from hmmcore.base.types import Floats
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.viterbi import viterbi_forward
from hmmfast.accel._arrays import WORKERS, is_table, log_table, total_of
from hmmfast.accel._patches import Patches, require


def patch(patches: Patches, module: ModuleType) -> None:
    is_narrow = sys.modules["librosa"].__version__.startswith(("0.11.", "1.0."))
    patches.accelerate(module, "_viterbi", functools.partial(_viterbi, np.uint16 if is_narrow else np.int32))


def _viterbi(
    state_type: type, log_prob: Any, log_trans: Any, log_p_init: Any, log_trans_threshold: float = -np.inf
) -> tuple[Any, Floats]:
    """From 1.0 on, transitions under the threshold are forbidden."""
    require(is_table(log_prob) and log_prob.max() < np.inf)
    n_steps, n_states = log_prob.shape
    log_transition = log_table(log_trans)
    log_initial = log_table(log_p_init[None])[0]
    require(log_transition.shape == (n_states, n_states) and len(log_initial) == n_states)
    if np.isfinite(log_trans_threshold):
        is_allowed = log_transition >= float(log_trans_threshold)
        require(is_allowed.any(axis=0).all())
        log_transition = np.where(is_allowed, log_transition, -np.inf)
    if log_prob.dtype == log_p_init.dtype == np.float32:  # then the host's first addition is in single precision
        log_prob = log_prob.copy()
        log_prob[0] += log_p_init
        log_initial = np.zeros(n_states)
    states: Any = np.empty(n_steps, state_type)
    best = viterbi_forward(log_transition, log_initial, Precomputed(n_states), log_prob, None, WORKERS, states, False)
    return states, np.array([total_of(best)])
