"""Why a kernel gave -inf. The kernels only notice a failure; its cause is looked for here, off the fast path."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmfast._data.inputs import materialised
from hmmfast._data.past import NO_PAST, Past, has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._inference.chunks import resumed_after_held
from hmmfast._inference.gaps.bridge import readable
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats
from hmmfast.emissions.densities import Densities, check_observations
from hmmfast.errors import ImpossibleSequenceError


def has_failed(log_probs: float | Floats) -> bool:
    return log_probs == -np.inf if isinstance(log_probs, float) else bool(log_probs.min(initial=0) == -np.inf)


def first_impossible(advance: Callable[[Any, NDArray[Any]], Any], state: Any, values: NDArray[Any]) -> int:
    """The index at which `advance(state, chunk)` first gives None in place of the next state."""
    first = 0
    size = 1 << 16
    while first < len(values):
        after = advance(state, values[first : first + size])
        if after is not None:
            first = first + size
            state = after
        elif size > 1:
            size //= 2
        else:
            break
    return min(first, len(values) - 1)


def explain(
    model: ModelParts,
    sequences: Sequences,
    log_probs: float | Floats,
    state: Floats | None = None,
    n_before: int = 0,
    past: Past = NO_PAST,
) -> ImpossibleSequenceError:
    """The error for a failed call. A stream gives its filter's `state`, how far in that is, and its `past`."""
    sequences = materialised(sequences)
    check_observations(model.family, sequences)
    sequence = int(np.argmin(log_probs))
    if state is None or sequences.offsets is not None:
        state = filtering.start_state(model.chain)
        n_before = 0
    densities = model.densities
    rows = sequences.values
    if has_gaps(rows, model.n_lags, past):
        across_gaps, rows, _ = readable(model, sequences, past)
        densities = Densities(across_gaps)

    def advance(before: tuple[Floats, int], chunk: NDArray[Any]) -> tuple[Floats, int] | None:
        if model.n_ahead:
            held = rows[before[1] - 1] if before[1] > first else past.values
            after, log_likelihood = resumed_after_held(model, held, chunk, before[0], n_before + before[1] - first)
            return None if log_likelihood == -np.inf else (after, before[1] + len(chunk))
        kernel, values = densities.readable(Sequences(chunk))
        after, log_likelihood = filtering.resume(model.chain.later(before[1]), kernel, values, before[0])
        return None if log_likelihood == -np.inf else (after, before[1] + len(chunk))

    first, end = sequences.bounds[sequence : sequence + 2]
    index = first_impossible(advance, (state, first), rows[first:end])
    return ImpossibleSequenceError(sequence, n_before + index)
