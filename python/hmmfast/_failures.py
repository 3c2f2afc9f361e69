"""Why a kernel gave -inf. The kernels only notice a failure; its cause is looked for here, off the fast path."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmfast._checks import Floats
from hmmfast._gaps.bridge import readable
from hmmfast._gaps.past import NO_PAST, Past, has_gaps
from hmmfast._sequences import Sequences
from hmmfast.emissions.base import Emission
from hmmfast.errors import ImpossibleSequenceError

if TYPE_CHECKING:
    from hmmfast.model import HMM

_ENTRIES_AT_A_TIME = 1 << 18


def has_failed(log_probs: float | Floats) -> bool:
    return log_probs == -np.inf if isinstance(log_probs, float) else bool(log_probs.min(initial=0) == -np.inf)


def check_compiled(emission: Emission, user: str) -> None:
    for part, _ in emission._parts():
        if not part._is_compiled:
            raise TypeError(f"{user} needs compiled emissions, and {type(part).__name__} is not: use hmmfast.fit")


def check_observations(emission: Emission, sequences: Sequences) -> None:
    """Raise for the first observation that the family cannot take, or on which its code in Python fails."""
    if len(sequences.values) == 0:
        return
    values = sequences.values.reshape(len(sequences.values), -1)
    n_rows, parts = max(1, _ENTRIES_AT_A_TIME // values.shape[1]), emission._parts()
    for first in range(0, len(values), n_rows):
        block = values[first : first + n_rows].astype(np.float64, copy=False)
        invalid = np.hstack([part._is_invalid(block[:, columns]) for part, columns in parts])
        if invalid.any():
            row, column = np.argwhere(invalid)[0].tolist()
            part = next(part for part, columns in parts if column < (columns.stop or values.shape[1]))
            row += first
            place = sequences.place_of(row)
            place += f", column {column}" if values.shape[1] > 1 else ""
            raise ValueError(part._complaint(str(values[row, column]).removesuffix(".0"), place))
    if not emission._is_compiled and (n_states := emission._state_count()):
        from hmmfast.emissions.tables import Table

        for _ in Table(emission, n_states).pages(sequences):
            pass


def first_impossible(advance: Callable[[Any, NDArray[Any]], Any], state: Any, values: NDArray[Any]) -> int:
    """The index at which `advance(state, chunk)` first gives None in place of the next state."""
    first, size = 0, 1 << 16
    while first < len(values):
        after = advance(state, values[first : first + size])
        if after is not None:
            first, state = first + size, after
        elif size > 1:
            size //= 2
        else:
            break
    return min(first, len(values) - 1)


def explain(
    model: "HMM",
    sequences: Sequences,
    log_probs: float | Floats,
    state: Floats | None = None,
    n_before: int = 0,
    past: Past = NO_PAST,
) -> ImpossibleSequenceError:
    """The error for a failed call. A stream gives its filter's `state`, how far in that is, and its `past`."""
    check_observations(model.emission, sequences)
    sequence = int(np.argmin(log_probs))
    if state is None or sequences.offsets is not None:
        state, n_before = filtering.start_state(model._chain), 0
    own_kernel, rows = model._kernel, sequences.values
    if has_gaps(rows, model.emission._n_lags, past):
        own_kernel, rows, _ = readable(model, sequences, past)

    def advance(before: tuple[Floats, int], chunk: NDArray[Any]) -> tuple[Floats, int] | None:
        kernel, values = model.emission._readable(own_kernel, Sequences(chunk))
        after, log_likelihood = filtering.resume(model._chain.later(before[1]), kernel, values, before[0])
        return None if log_likelihood == -np.inf else (after, before[1] + len(chunk))

    first, end = sequences.bounds[sequence : sequence + 2]
    index = first_impossible(advance, (state, first), rows[first:end])
    return ImpossibleSequenceError(sequence, n_before + index)
