"""on_impossible="skip": the call is made again on the other sequences, and the impossible ones' rows are left blank."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.inputs import materialised
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._util.checks import OnImpossible, skips_impossible
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.results import Lined, ViterbiResult, among_impossible, lined_up


def result_of(
    call: Callable[[Core, Sequences, int], Lined],
    core: Core,
    data: Sequences,
    on_impossible: OnImpossible,
    workers: int,
) -> Lined:
    """What `call` gives, in the order of the user's rows."""
    skips = skips_impossible(on_impossible)
    try:
        return lined_up(call(core, data, workers), data)
    except ImpossibleSequenceError:
        if not skips:
            raise
    data = materialised(data)
    is_possible = np.atleast_1d(core.log_likelihoods(data, workers)) > -np.inf
    lengths = np.diff(data.bounds)
    is_kept = np.repeat(is_possible, lengths)
    kept = Sequences(data.values[is_kept], np.append(0, np.cumsum(lengths * is_possible)))
    if core.transition.steps is not None:
        core = core.under(core.transition.steps[is_kept], len(kept.values), workers, kept)
    if core.known_states is not None:
        core = core.knowing(core.known_states[is_kept])
    return lined_up(among_impossible(call(core, kept, workers), data, is_possible), data)


def path_of(
    core: Core, data: Sequences, on_impossible: OnImpossible, workers: int, out: NDArray[Any] | None
) -> ViterbiResult:
    """Viterbi's, in `out` if that is given."""
    if out is None:
        return result_of(Core.viterbi, core, data, on_impossible, workers)
    if not skips_impossible(on_impossible):
        return lined_up(core.viterbi(data, workers, out), data)
    if out.dtype.kind == "u":
        raise ValueError(f'out is {out.dtype}, which cannot hold the -1 that on_impossible="skip" may give')
    result = result_of(Core.viterbi, core, data, on_impossible, workers)
    out[:] = result.states
    result.states = out
    return result
