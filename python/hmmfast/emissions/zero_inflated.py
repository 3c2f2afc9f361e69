"""Amounts or counts that are exactly zero more often than their law allows."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.parameters import Group
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.family import Options
from hmmfast.emissions.learner import LEAST_PROBABILITY, Learner, learner_of, window_means
from hmmfast.emissions.scalars import PROBABILITY, Value
from hmmfast.emissions.support import Support

PREFIX = "zero_inflated_"


def _support_of(inner: Elementwise | type[Elementwise]) -> str:
    return inner.support if inner.is_discrete else f"0, or {inner.support}"


class ZeroInflated(Elementwise):
    """Each column is zero with some probability, and otherwise comes from `emission`, which may give zeros too.

    Parameters
    ----------
    zero_probs : (N,) or (N, D); or one number, shared by all; or (1, D), shared by the states; or a Linear
    emission : a family of independent columns, such as Gamma or Poisson
        If it has one state, all share it.
    """

    zero_probs: Floats
    emission: Elementwise

    def __init__(self, zero_probs: Value, emission: Elementwise) -> None:
        if not isinstance(emission, Elementwise) or isinstance(emission, ZeroInflated):
            raise TypeError(
                "ZeroInflated takes a built-in family of independent columns, such as Gamma or Poisson, not "
                f"{type(emission).__name__}"
            )
        values = {scalar.name: scalar.value for scalar in emission.scalars}
        roles = {scalar.name: scalar.role for scalar in emission.scalars}
        values["zero_probs"] = PROBABILITY.checked("zero_probs", zero_probs)
        self._adopt(values, roles | {"zero_probs": PROBABILITY})
        self._set(emission=emission, is_discrete=emission.is_discrete, support=_support_of(emission))
        self._set(family_name=f"{PREFIX}{emission.family_name}")

    def _fields(self) -> dict[str, Any]:
        return {"zero_probs": self.zero_probs, "emission": self.emission}

    def remade(self, values: list[Any]) -> Self:
        return type(self)(values[-1], self.emission.remade(values[:-1]))

    def with_table(self, table: Floats) -> Self:
        inner, zero = np.split(table, [len(table) - self.scalars[-1].n_rows])
        inner = inner if self.emission.n_states == self.n_states else inner[:, :1]
        return type(self)(self.scalars[-1].value_in(zero), self.emission.with_table(inner))

    def new_law(self) -> object:
        from hmmcore.laws import zero_inflated

        return zero_inflated.ZeroInflated(self.emission.new_law())

    def parameter_groups(self) -> list[Group]:
        """In the constructor's order."""
        return sorted(super().parameter_groups(), key=lambda group: not group.name.startswith("zero_probs"))

    def is_invalid(self, values: Floats) -> Mask:
        return self.emission.is_invalid(values) & (values != 0)

    def subject(self) -> str:
        return f"a zero-inflated {self.emission.subject().removeprefix('a ')}"

    def remedy(self, value: float) -> str | None:
        return self.emission.remedy(value)

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> NDArray[Any]:
        drawn = self.emission.draw(rng, *parameters[:-1])
        drawn[rng.random(drawn.shape) < parameters[-1]] = 0
        return drawn

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        means, variances = self.emission.moments_of(*parameters[:-1])
        zero = parameters[-1]
        return (1 - zero) * means, (1 - zero) * (variances + zero * means**2)

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        below, above = self.emission.tails_of(values, *parameters[:-1])
        zero = parameters[-1]
        share_below = (1 + np.sign(values)) / 2
        return (
            np.logaddexp(below + np.log1p(-zero), np.log(zero * share_below)),
            np.logaddexp(above + np.log1p(-zero), np.log(zero * (1 - share_below))),
        )


def inflating(inner: type[Elementwise]) -> type[ZeroInflated]:
    """What `fit` and the command line know as "zero_inflated_" and the inner family's name. It has no instances."""

    class Named(ZeroInflated):
        family_name: ClassVar[str] = f"{PREFIX}{inner.family_name}"
        is_discrete = inner.is_discrete
        support = _support_of(inner)

        @classmethod
        def example(cls, columns: tuple[int, ...], options: Options) -> Any:
            return ZeroInflated(np.full((2, *columns), 0.5), inner.example(columns, options))

        @classmethod
        def is_outside_support(cls, values: Floats) -> Mask:
            return inner.is_outside_support(values) & (values != 0)

    return Named


class ZeroInflatedLearner(Learner, family=ZeroInflated):
    """The inner family's learner sees no zeros, except among counts. The probabilities' rows come after its own."""

    example: ZeroInflated

    def __init__(self, example: ZeroInflated, sample: Floats) -> None:
        super().__init__(example, sample)
        self._inner = learner_of(example.emission, self._for_inner(sample))
        self._chances = example.scalars[-1]
        self.cost = self._inner.cost + 1
        self.is_counted = self._joined(self._inner.is_counted, True)
        self.floor_powers = self._joined(self._inner.floor_powers, 1)

    def allow_for_slopes(self, n_slopes: int) -> None:
        self._inner.allow_for_slopes(n_slopes)

    def _for_inner(self, values: Floats) -> Floats:
        return values if self.example.is_discrete else np.where(values == 0, np.nan, values)

    def _parts(self, table: Floats) -> tuple[Floats, Floats]:
        """The inner family's rows, and the probabilities of zero."""
        return table[: self._inner.size], table[self._inner.size :: self._chances.rows_in_cell]

    def _joined(self, inner: Any, value: float) -> Any:
        return np.vstack([np.broadcast_to(inner, (self._inner.size, 1)), np.full((self._chances.n_rows, 1), value)])

    def _table_of(self, inner: Floats, zero: Floats) -> Floats:
        rows = np.stack([zero, 1 - zero][: self._chances.rows_in_cell], axis=1)
        return np.concatenate([inner, rows.reshape(-1, *zero.shape[1:])])

    def floors(self) -> Floats:
        return self._joined(self._inner.floors(), LEAST_PROBABILITY)

    def local(self, windows: Floats) -> Floats:
        is_zero = np.where(windows == windows, windows == 0, np.nan)
        overall = window_means(is_zero.reshape(1, -1, windows.shape[2]), 0.1, 1)[0]
        zero = window_means(is_zero, overall, 1)[0].T
        # Among counts, the inner law accounts for some of the zeros.
        return self._table_of(self._inner.local(self._for_inner(windows)), zero / (1 + self.example.is_discrete))

    def _shares(self, left: Floats, right: Floats, share: Floats | float) -> tuple[Floats, Floats]:
        """The steps that the inner law explains in each of two states, in the mean over the columns."""
        return share * (1 - left).mean(axis=0) + 1e-12, (1 - share) * (1 - right).mean(axis=0) + 1e-12

    def pooled(self, left: Floats, right: Floats, share: Floats | float) -> Floats:
        (left, left_zero), (right, right_zero) = self._parts(left), self._parts(right)
        of_left, of_right = self._shares(left_zero, right_zero, share)
        inner = self._inner.pooled(left, right, of_left / (of_left + of_right))
        return self._table_of(inner, share * left_zero + (1 - share) * right_zero)

    def entropy(self, table: Floats) -> Floats:
        inner, zero = self._parts(table)
        return super().entropy(np.concatenate([zero, 1 - zero])) + (1 - zero).mean(axis=0) * self._inner.entropy(inner)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        (inner, zero), (inner_noise, zero_noise) = self._parts(table), self._parts(noise)
        moved = PROBABILITY.from_link(PROBABILITY.to_link(zero.clip(1e-4, 1 - 1e-4)) + 0.5 * zero_noise)
        return self._table_of(self._inner.nudged(inner, inner_noise), moved)

    def tied(self, table: Floats) -> Floats:
        return self.example.tied(table)

    def levelled(self, table: Floats) -> Floats:
        inner, zero = self._parts(table)
        return self._table_of(self._inner.levelled(inner), zero)

    def order(self, table: Floats) -> Integers:
        inner, zero = self._parts(table)
        return np.lexsort(self.example.moments_of(*self.example.emission.by_parameter(inner), zero)[0][::-1])

    def support(self, table: Floats, occupancy: Floats) -> Support:
        """The inner learner takes every state to have the sample's share of zeros. One with only zeros is no spike."""
        inner, zero = self._parts(table)
        counts = occupancy * (1 - zero).mean(axis=0)
        unearned, is_handful = self._inner.support(inner, counts * (occupancy.sum() / (counts.sum() + 1e-9)))
        return Support(unearned, is_handful & (counts > 0.5))
