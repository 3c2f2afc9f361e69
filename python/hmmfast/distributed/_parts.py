"""A chunk or a partition as the kernels take it, and errors moved from its numbering to that of the whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hmmfast._data.frames import Names
from hmmfast._data.past import Past
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers
from hmmfast.errors import renumbered_error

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
    rows: Sequences
    """Its own, and then those that are ahead."""
    first_row: int = 0
    """For a chunk of an Array."""
    n_ahead: int = 0
    """The rows of the next chunk, whose inputs lead the chain out of this one."""
    gaps: GapSteps | None = None
    names: Names | None = None
    """By which the frames of a Bag were read."""

    @property
    def data(self) -> Sequences:
        return Sequences(self.rows.values[: -self.n_ahead]) if self.n_ahead else self.rows

    def __sizeof__(self) -> int:
        """By this Dask knows to bring tasks to the data."""
        return self.rows.values.nbytes


@contextmanager
def rows_from(first_row: int) -> Iterator[None]:
    try:
        yield
    except BAD_INPUT as error:
        raise renumbered_error(error, 0, first_row) from None
