"""A chunk or a partition as the kernels take it, and errors moved from its numbering to that of the whole."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hmmfast._data.past import Past
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers
from hmmfast.errors import ImpossibleSequenceError

BAD_INPUT = ValueError, TypeError


@dataclass(frozen=True)
class GapSteps:
    """Of an autoregression in a chunk, with the values on either side."""

    steps: Integers
    log_densities: Floats
    past: Past
    following: Floats


@dataclass(frozen=True)
class Part:
    data: Sequences
    first_row: int = 0
    """For a chunk of an Array."""
    gaps: GapSteps | None = None

    def __sizeof__(self) -> int:
        """By this Dask knows to bring tasks to the data."""
        return self.data.values.nbytes


def relocated(error: Exception, first_sequence: int, first_row: int) -> Exception:
    if isinstance(error, ImpossibleSequenceError):
        return ImpossibleSequenceError(first_sequence + error.sequence, first_row + error.index)
    message = re.sub(r"(?<=^y\[)\d+|(?<= of sequence )\d+", lambda n: str(first_sequence + int(n[0])), str(error))
    message = re.sub(r"(?<= at index )\d+", lambda n: str(first_row + int(n[0])), message)
    return (TypeError if isinstance(error, TypeError) else ValueError)(message)


@contextmanager
def rows_from(first_row: int) -> Iterator[None]:
    try:
        yield
    except BAD_INPUT as error:
        raise relocated(error, 0, first_row) from None
