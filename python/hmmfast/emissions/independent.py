"""Columns of different kinds."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions import independent
from hmmcore.emissions.base import Emission as Kernel
from hmmfast._data.cures import wrong_shape
from hmmfast._data.frames import column_arrays
from hmmfast._data.inputs import inputs_of, shifted_source
from hmmfast._data.sequences import Sequences, as_array, as_numbers, shaped
from hmmfast._util.arrays import Mask, consecutive
from hmmfast._util.checks import Floats
from hmmfast._util.parameters import Group
from hmmfast.emissions.base import Emission
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.densities import densities_of
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted.adapter import family_of
from hmmfast.emissions.interpreted.pages import DensityPages
from hmmfast.emissions.learner import Learner, learner_of
from hmmfast.emissions.support import Support


class Independent(Family):
    """Columns that are independent given the state, with a family for each. A family of D columns takes the next D.

    The parameters are each family's in turn. A name that several have gets the family's position, as in `means_2`.
    """

    emissions: tuple[Emission, ...]
    _families: list[Family]
    """The same, with an adapter for each that is a user's class."""
    _columns: list[slice]
    """Each family's, of the kernel's rows."""
    _observed: list[slice]
    """Each family's, of the observations."""

    def __init__(self, *emissions: Emission) -> None:
        if not emissions:
            raise ValueError("Independent needs at least one family")
        families: list[Family] = []
        for index, part in enumerate(emissions):
            if not isinstance(part, Emission):
                raise TypeError(f"emissions[{index}] must be a family such as Poisson(rates), not {part!r:.80}")
            families += part._families if isinstance(part, Independent) else [family_of(part).as_part()]
        if any(part.n_earlier_states for part in families):
            raise TypeError("Hamilton cannot be a part of Independent, or one of several families: use Autoregressive")
        counts = [part.n_states for part in families if part.n_states is not None]
        if len(set(counts)) > 1:
            raise ValueError(f"the families have different numbers of states: {[part.n_states for part in families]}")
        n = counts[0] if counts else None
        if n is None and any(part.is_compiled for part in families):
            raise ValueError("Precomputed needs a family beside it that has a number of states")
        self._set(emissions=tuple(part.as_emission() for part in families), n_states=n)
        self._set(_families=families if n is None else [part.bound(n) for part in families])
        self._set(is_compiled=all(part.is_compiled for part in families))
        self._set(n_conditioned=max(part.n_conditioned for part in families))
        observed = consecutive([part.width(n) for part in families])
        sources = [
            [shifted_source(source, own.start) for source in part.sources(n)]
            for part, own in zip(families, observed, strict=True)
        ]
        self._set(_observed=observed, _columns=consecutive([*map(len, sources)]), inputs=inputs_of(chain(*sources)))

    def _fields(self) -> dict[str, Any]:
        return {"emissions": self.emissions}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        return cls(*fields["emissions"])

    def __repr__(self) -> str:
        return f"Independent({', '.join(map(repr, self.emissions))})"

    def bound(self, n_states: int) -> Self:
        return self if self.n_states is not None else type(self)(*(part.bound(n_states) for part in self._families))

    def width(self, n_states: int | None = None) -> int:
        return self._observed[-1].stop

    def parts(self) -> list[tuple[Family, slice]]:
        return list(zip(self._families, self._columns, strict=True))

    def table_rows(self) -> Iterator[tuple[Family, slice]]:
        """Each family, with its rows of the table."""
        return zip(self._families, consecutive([len(part.table()) for part in self._families]), strict=True)

    def kernel(self, n_states: int) -> Kernel:
        keeps_ties = all(isinstance(part, Categorical) for part in self._families)
        return independent.Independent([part.kernel(n_states) for part in self._families], keeps_ties)

    def _log_density_of(self, data: Sequences, n_states: int) -> Floats:
        if self.is_compiled:
            return super()._log_density_of(data, n_states)
        return DensityPages(self, n_states).log_densities(data)

    def encode(self, y: Any, name: str) -> NDArray[Any]:
        if all(part.takes_plain_numbers for part in self._families if isinstance(part, Categorical)):
            return as_numbers(y, name)
        cells = column_arrays(y)
        if cells is None:
            cells = list(shaped(as_array(y, name), name, self.width()).reshape(-1, self.width()).T)
        elif len(cells) != self.width():
            raise wrong_shape(y, name, (len(cells[0]) if cells else 0, len(cells)), self.width())
        return np.column_stack(
            [
                part.encode(cells[column], f"column {column} of {name}")
                for part, columns in zip(self._families, self._observed, strict=True)
                for column in range(columns.start, columns.stop)
            ]
        )

    def table(self) -> Floats:
        return np.vstack([table for part in self._families if len(table := part.table())] or [np.empty((0, 0))])

    def with_table(self, table: Floats) -> Self:
        return type(self)(*(part.with_table(table[rows]) for part, rows in self.table_rows()))

    def parameter_groups(self) -> list[Group]:
        groups = [
            (index, group.shifted(rows.start * (self.n_states or 0))._replace(part=(group.name, self._observed[index])))
            for index, (part, rows) in enumerate(self.table_rows())
            for group in part.parameter_groups()
        ]
        # A Linear's groups are named as in means.slopes.
        named = [(index, *group.name.partition("."), group) for index, group in groups]
        uses = Counter(name for _, name in {(index, name) for index, name, *_ in named})
        return [
            group._replace(name=f"{name}_{index}{dot}{field}") if uses[name] > 1 else group
            for index, name, dot, field, group in named
        ]

    def table_gradient(self, statistics: Floats) -> Floats:
        return np.vstack(
            [part.table_gradient(statistics[rows]) for part, rows in zip(self._families, self._statistics, strict=True)]
        )

    @cached_property
    def _statistics(self) -> list[slice]:
        kernels = (densities_of(part, self.n_states or 0).kernel for part in self._families)
        return consecutive([kernel.n_statistics for kernel in kernels])

    def moments(self) -> tuple[Floats, Floats]:
        """A categorical column gives as many as it has symbols."""
        means, variances = zip(*(part.moments() for part in self._families), strict=True)
        return np.column_stack(means), np.column_stack(variances)

    def forecast(self, laws: Floats, matrices: Floats, rows: Floats) -> tuple[Floats, Floats]:
        forecasts = (part.forecast(laws, matrices, rows[:, own]) for part, own in self.parts())
        means, variances = zip(*forecasts, strict=True)
        return np.column_stack(means), np.column_stack(variances)

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        return np.hstack([part.quantile(level, laws, matrices, rows[:, own]) for part, own in self.parts()])

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        return _side_by_side([part.sample(states, rng) for part in self._families])

    def sample_given(self, states: NDArray[np.int32], rng: "np.random.Generator", rows: Floats) -> NDArray[Any]:
        return _side_by_side([part.sample_given(states, rng, rows[:, own]) for part, own in self.parts()])


def _side_by_side(drawn: list[NDArray[Any]]) -> NDArray[Any]:
    if any(columns.dtype.kind not in "biuf" for columns in drawn):
        drawn = [columns.astype(object) for columns in drawn]
    return np.column_stack(drawn)


class IndependentLearner(Learner, family=Independent):
    """Each part has its own learner, on its columns of the data and its rows of the table."""

    def __init__(self, example: Independent, sample: Floats) -> None:
        super().__init__(example, sample)
        self.parts = [
            (learner_of(part, sample[:, columns]), columns, rows)
            for (part, columns), (_, rows) in zip(example.parts(), example.table_rows(), strict=True)
        ]
        self.is_counted = np.vstack([np.broadcast_to(part.is_counted, (part.size, 1)) for part, _, _ in self.parts])
        self.floor_powers = np.vstack([np.broadcast_to(part.floor_powers, (part.size, 1)) for part, _, _ in self.parts])

    def floors(self) -> Floats:
        return np.vstack([np.broadcast_to(part.floors(), (part.size, 1)) for part, _, _ in self.parts])

    def local(self, windows: Floats) -> Floats:
        return np.vstack([part.local(windows[:, :, columns]) for part, columns, _ in self.parts])

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        return np.concatenate([part.pooled(left[rows], right[rows], share) for part, _, rows in self.parts])

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        return np.vstack([part.nudged(table[rows], noise[rows]) for part, _, rows in self.parts])

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        return np.vstack([part.scattered(local[rows], rng) for part, _, rows in self.parts])

    def tied(self, table: Floats) -> Floats:
        for part, _, rows in self.parts:
            part.tied(table[rows])
        return table

    def pooling_loss(
        self, left: Floats, right: Floats, left_count: Floats | float, right_count: Floats | float
    ) -> Floats:
        losses = [part.pooling_loss(left[rows], right[rows], left_count, right_count) for part, _, rows in self.parts]
        return np.sum(losses, axis=0)

    def support(self, table: Floats, occupancy: Floats) -> Support:
        unearned, is_handful = zip(*(part.support(table[rows], occupancy) for part, _, rows in self.parts), strict=True)
        return Support(np.sum(unearned, axis=0), np.any(is_handful, axis=0))

    def has_twin_parts(self, table: Floats, occupancy: Floats) -> Mask:
        return np.any([part.has_twin_parts(table[rows], occupancy) for part, _, rows in self.parts], axis=0)
