"""States that are known at some steps of one call's data. Every other state is ruled out there."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, viterbi
from hmmcore.base.types import LogProbs
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.labelled import Labelled
from hmmcore.transitions.chain import Chain
from hmmfast._data.inputs import materialised
from hmmfast._data.sequences import Sequences
from hmmfast._inference.parts import ModelParts
from hmmfast.emissions.densities import Recursion
from hmmfast.errors import ImpossibleSequenceError

States = NDArray[np.int32]


def labelled(model: ModelParts, kernel: Kernel, values: NDArray[Any], time: int = 0) -> tuple[Kernel, NDArray[Any]]:
    """A kernel and its rows, which begin at `time`, made to heed whatever states the model knows."""
    if model.known_states is None or len(values) == 0:
        return kernel, values
    rows = np.asarray(values).reshape(len(values), -1)
    known = model.known_states[time : time + len(rows)]
    labels = np.where(known < 0, np.nan, known)
    return Labelled(kernel), np.column_stack([rows[:, : kernel.n_columns], labels, rows[:, kernel.n_columns :]])


def run_labelled(model: ModelParts, recursion: Recursion, data: Sequences, workers: int, *results: Any) -> Any:
    """As `Densities.run`."""

    def run(chain: Chain, kernel: Kernel, values: NDArray[Any], *rest: Any) -> Any:
        return recursion(chain, *labelled(model, kernel, values), *rest)

    if recursion in (filtering.forward, smoother.smooth, viterbi.viterbi):  # which need no slopes
        return run(model.chain, *model.densities.readable(materialised(data)), data.offsets, workers, *results)
    return model.densities.run(run, model.chain, data, workers, *results)


def first_contradiction(
    known: States, data: Sequences, sequence: int, log_likelihoods: Callable[[States], LogProbs]
) -> ImpossibleSequenceError:
    """The error for a sequence that is possible, but not with these states."""
    first, end = data.bounds[sequence : sequence + 2].tolist()
    times = (first + np.flatnonzero(known[first:end] >= 0)).tolist()

    def is_impossible(last: int) -> bool:
        so_far = np.where(np.arange(len(known)) <= last, known, np.int32(-1))
        return bool(np.atleast_1d(log_likelihoods(so_far))[sequence] == -np.inf)

    time = times[bisect_left(times, True, hi=len(times) - 1, key=is_impossible)]
    cause = f"known_states has state {known[time]} there, which the model, the data and the states before it rule out"
    return ImpossibleSequenceError(sequence, time - first, cause)
