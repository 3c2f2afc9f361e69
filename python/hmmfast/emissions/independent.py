"""Columns of different kinds."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions import independent
from hmmcore.emissions.base import Emission as Kernel
from hmmfast._checks import Floats
from hmmfast._cures import wrong_shape
from hmmfast._frames import column_arrays
from hmmfast._parameters import Group
from hmmfast._sequences import as_array, as_numbers, shaped
from hmmfast.emissions.base import Emission
from hmmfast.emissions.categorical import Categorical

if TYPE_CHECKING:
    from hmmfast.learning.families import Family


class Independent(Emission):
    """Columns that are independent given the state, with a family for each. A family of D columns takes the next D.

    The parameters are each family's in turn. A name that several have gets the family's position, as in `means_2`.
    """

    emissions: tuple[Emission, ...]
    _columns: list[slice]
    _tails_see_gaps = True

    def __init__(self, *emissions: Emission) -> None:
        if not emissions:
            raise ValueError("Independent needs at least one family")
        for index, part in enumerate(emissions):
            if not isinstance(part, Emission):
                raise TypeError(f"emissions[{index}] must be a family such as Poisson(rates), not {part!r:.80}")
        parts = tuple(
            leaf for part in emissions for leaf in (part.emissions if isinstance(part, Independent) else [part])
        )
        counts = [part.n_states for part in parts if part.n_states is not None]
        if len(set(counts)) > 1:
            raise ValueError(f"the families have different numbers of states: {[part.n_states for part in parts]}")
        n = counts[0] if counts else None
        if n is None and any(part._is_compiled for part in parts):
            raise ValueError("Precomputed needs a family beside it that has a number of states")
        self._set(emissions=parts, n_states=n, _is_compiled=all(part._is_compiled for part in parts))
        self._set(_columns=consecutive([part._width(n) for part in parts]))

    def _fields(self) -> dict[str, Any]:
        return {"emissions": self.emissions}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        return cls(*fields["emissions"])

    def __repr__(self) -> str:
        return f"Independent({', '.join(map(repr, self.emissions))})"

    def _state_count(self) -> int:
        return self.n_states or self.emissions[0]._state_count()

    def _width(self, n_states: int | None = None) -> int:
        return self._columns[-1].stop

    def _parts(self) -> list[tuple[Emission, slice]]:
        return list(zip(self.emissions, self._columns, strict=True))

    def _rows(self) -> Iterator[tuple[Emission, slice]]:
        """Each family, with its rows of the raw table."""
        return zip(self.emissions, consecutive([len(part._raw()) for part in self.emissions]), strict=True)

    def _kernel(self, n_states: int) -> Kernel:
        if not self._is_compiled:
            return super()._kernel(n_states)
        keeps_ties = all(isinstance(part, Categorical) for part in self.emissions)
        return independent.Independent([part._kernel(n_states) for part in self.emissions], keeps_ties)

    def _family(self, sample: Floats) -> "Family":
        from hmmfast.learning.families.independent import IndependentFamily

        return IndependentFamily(self, sample)

    def _encode(self, y: Any, name: str) -> NDArray[Any]:
        if all(getattr(part, "symbols", None) is None for part in self.emissions if part._is_compiled):
            return as_numbers(y, name)
        cells = column_arrays(y)
        if cells is None:
            cells = list(shaped(as_array(y, name), name, self._width()).reshape(-1, self._width()).T)
        elif len(cells) != self._width():
            raise wrong_shape(y, name, (len(cells[0]) if cells else 0, len(cells)), self._width())
        return np.column_stack(
            [
                part._encode(cells[column], f"column {column} of {name}")
                for part, columns in self._parts()
                for column in range(columns.start, columns.stop)
            ]
        )

    def _raw(self) -> Floats:
        return np.vstack([raw for part in self.emissions if len(raw := part._raw())] or [np.empty((0, 0))])

    def _with_raw(self, raw: Floats) -> Self:
        return type(self)(*(part._with_raw(raw[rows]) for part, rows in self._rows()))

    def _groups(self) -> list[Group]:
        groups = [
            (index, group.shifted(rows.start * self._state_count()))
            for index, (part, rows) in enumerate(self._rows())
            for group in part._groups()
        ]
        uses = Counter(group.name for _, group in groups)
        return [group._replace(name=f"{group.name}_{i}") if uses[group.name] > 1 else group for i, group in groups]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return np.vstack(
            [part._raw_gradient(statistics[rows]) for part, rows in zip(self.emissions, self._statistics, strict=True)]
        )

    @cached_property
    def _statistics(self) -> list[slice]:
        return consecutive([independent.count_statistics(part._kernel(self._state_count())) for part in self.emissions])

    def _moments(self) -> tuple[Floats, Floats]:
        """A categorical column gives as many as it has symbols."""
        means, variances = zip(*(part._moments() for part in self.emissions), strict=True)
        return np.column_stack(means), np.column_stack(variances)

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        filled = np.nan_to_num(values)
        tails = (
            part._log_tails((values if part._tails_see_gaps else filled)[:, :, own]) for part, own in self._parts()
        )
        below, above = zip(*tails, strict=True)
        return np.concatenate(below, axis=2), np.concatenate(above, axis=2)

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        drawn = [part._sample(states, rng) for part in self.emissions]
        if any(columns.dtype.kind not in "biuf" for columns in drawn):
            drawn = [columns.astype(object) for columns in drawn]
        return np.column_stack(drawn)


def consecutive(sizes: list[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
