"""Decoding and scoring, for either form of data."""

import math
from typing import Any

from dask.array.core import Array
from dask.bag.core import Bag

from hmmfast._util.checks import Floats
from hmmfast.distributed._array import LongSequence
from hmmfast.distributed._bag import ManySequences
from hmmfast.model import HMM, checked_model


def read(model: HMM, data: object) -> LongSequence | ManySequences:
    if isinstance(data, Array):
        return LongSequence(model, data)
    if isinstance(data, Bag):
        return ManySequences(model, data)
    raise TypeError(f"data must be a Dask Bag of sequences or a Dask Array, not {type(data).__name__}")


def viterbi(model: HMM, data: Array | Bag) -> Any:
    """Lazy: a Bag with a ViterbiResult for each sequence, or an int32 Array of states, chunked in time as `data` is."""
    return read(checked_model(model), data).viterbi()


def log_likelihood(model: HMM, data: Array | Bag, *, per_sequence: bool = False) -> float | Floats:
    """log P(data), which is -inf if it is impossible: in total, or as an array with one for each sequence."""
    log_probs = read(checked_model(model), data).log_likelihoods()
    return log_probs if per_sequence else math.fsum(log_probs)
