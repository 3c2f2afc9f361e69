"""Decoding and scoring, for either form of data."""

import math
from typing import Any

from dask.array.core import Array
from dask.bag.core import Bag

from hmmfast._util.checks import Floats
from hmmfast.distributed._array import LongSequence
from hmmfast.distributed._bag import ManySequences
from hmmfast.model import HMM, checked_model

Remote = LongSequence | ManySequences


def remote_of(data: object, inputs: Any) -> Remote:
    if isinstance(data, Array):
        return LongSequence(data, inputs)
    if isinstance(data, Bag):
        return ManySequences(data, inputs)
    raise TypeError(f"data must be a Dask Bag of sequences or a Dask Array, not {type(data).__name__}")


def _read(model: HMM, data: object, inputs: Any) -> Remote:
    core = checked_model(model).core
    remote = remote_of(data, inputs)
    remote.read(core.reader, core.n_ahead)
    return remote


def viterbi(model: HMM, data: Array | Bag, *, inputs: Any = None) -> Any:
    """Lazy: a Bag with a ViterbiResult for each sequence, or an int32 Array of states, chunked in time as `data` is."""
    return _read(model, data, inputs).viterbi(model)


def log_likelihood(model: HMM, data: Array | Bag, *, per_sequence: bool = False, inputs: Any = None) -> float | Floats:
    """log P(data), which is -inf if it is impossible: in total, or as an array with one for each sequence."""
    log_probs = _read(model, data, inputs).log_likelihoods(model)
    return log_probs if per_sequence else math.fsum(log_probs)
