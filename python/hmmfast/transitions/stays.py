"""A semi-Markov chain: a stay lasts a minimum, and then a number of extra steps that has a law of its own.

Without `durations` that law is geometric, by the diagonal of the matrix. The coefficients are the transpose of the
matrix, and then the table of the durations' family.
"""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.transitions.chain import Chain
from hmmfast._data.inputs import Input
from hmmfast._util.checks import Floats, Integers, frozen, one_of, regular_array, require
from hmmfast._util.parameters import Group, probability_rows
from hmmfast._util.table import slots_of
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.emissions.learner import LEAST_PROBABILITY
from hmmfast.emissions.negative_binomial import NegativeBinomial
from hmmfast.emissions.poisson import Poisson
from hmmfast.transitions.base import Transition
from hmmfast.transitions.constant import ConstantTransition
from hmmfast.transitions.driven import DrivenTransition
from hmmfast.transitions.stationary import stationary_law

if TYPE_CHECKING:
    from hmmcore.stays.laws import StayLaws

MAX_STATES = 256
LONGEST_WINDOW = 1 << 16
MAX_MINIMUM = 1 << 20
MAX_MINIMUMS = 1 << 24
"""Of all states together."""

SPARE_WINDOWS = 2
"""A recursive estimator's window, in units of its start's."""

DURATION_FAMILIES: dict[str, Family] = {
    "negative_binomial": NegativeBinomial([1, 1], [1, 1]),
    "poisson": Poisson([1, 1]),
}
"""An example of each that a fit can start by itself."""

_LEAST_EXTRA = 0.05  # the mean of a start


class StayTransition(DrivenTransition):
    """`minimum` is one number, or one for each state."""

    least_coefficient = LEAST_PROBABILITY
    _longest_start = 0.9 * LONGEST_WINDOW

    def __init__(self, matrix: Floats, durations: Family | None, minimum: int | Integers) -> None:
        self.matrix = matrix
        self.durations = durations
        self.minimum = minimum
        self.n_states = len(matrix)
        self.minimums = np.broadcast_to(minimum, self.n_states)
        self._jumps = matrix * (1 - np.eye(self.n_states)) if self.n_states > 1 else matrix
        leaving = self._jumps.sum(axis=1)
        with np.errstate(divide="ignore"):
            extra = matrix.diagonal() / leaving if durations is None else _mean_of(durations)
        self.mean_durations: Floats = frozen(self.minimums + extra)
        moves = self._jumps / np.where(leaving > 0, leaving, 1)[:, None] / self.mean_durations[:, None]
        self.mean_matrix = moves + np.diag(1 - 1 / self.mean_durations)

    def laws(self, is_stationary: bool, window: int | None = None, is_elastic: bool = False) -> "StayLaws":
        """A new kernel. An estimator, whose numbers will change, gives a `window` or lets it be elastic."""
        from hmmcore.stays.laws import StayLaws

        durations = self.durations
        extra = None if durations is None else durations.kernel(self.n_states)
        n_outcomes = durations.n_symbols if isinstance(durations, Categorical) else 0
        return StayLaws(self.coefficients(), self.minimums, extra, n_outcomes, is_stationary, window, is_elastic)

    def chain(self, initial: Floats, laws: "StayLaws") -> Chain:
        from hmmcore.stays.chain import StayChain

        return StayChain(self.mean_matrix, initial, laws)

    def stored(self) -> Floats:
        return self.matrix

    @property
    def has_one_minimum(self) -> bool:
        """If not, its states cannot be renumbered."""
        return bool(self.minimums.min() == self.minimums.max())

    def fields(self) -> dict[str, Any]:
        """The further arguments of `HMM`."""
        return {"min_duration": self.minimum, "durations": self.durations}

    def mean_stays(self) -> Floats:
        return self.mean_durations

    def sources(self, is_stationary: bool) -> tuple[Input, ...]:
        return ()

    def matrices(self, inputs: Floats, times: slice) -> Floats:
        """From step to step, on average."""
        return np.broadcast_to(self.mean_matrix, (len(inputs), self.n_states, self.n_states))

    def stationary_law(self) -> Floats:
        law = stationary_law(self.matrix)
        if self.durations is None:
            law = law * (1 + (self.minimums - 1) * self._jumps.sum(axis=1))
        else:
            law = law * self.mean_durations
        return frozen(law / law.sum())

    def parameter_groups(self) -> list[Group]:
        n = self.n_states
        groups = [probability_rows("transition", self.matrix, slots_of(self.matrix, n), np.arange(n))]
        own = [] if self.durations is None else self.durations.parameter_groups()
        return groups + [group.shifted(2 * n * n)._replace(name=f"durations.{group.name}") for group in own]

    def coefficients(self) -> Floats:
        return self.matrix.T if self.durations is None else np.vstack([self.matrix.T, self.durations.table()])

    def coefficient_gradient(self, statistics: Floats) -> Floats:
        n = self.n_states
        jumps = np.divide(statistics[:n], self.matrix.T, out=np.zeros((n, n)), where=self.matrix.T > 0)
        return jumps if self.durations is None else np.vstack([jumps, self.durations.table_gradient(statistics[n:])])

    def with_coefficients(self, coefficients: Floats) -> Self:
        n = coefficients.shape[1]
        durations = self.durations and self.durations.with_table(coefficients[n:])
        return type(self)(frozen(coefficients[:n].T.copy()), durations, self._minimum_for(n))

    def _minimum_for(self, n_states: int) -> int | Integers:
        """A search tries other numbers of states."""
        return self.minimum if np.size(self.minimum) in (1, n_states) else int(self.minimums.min())

    def scaled_for(self, inputs: Floats) -> Self:
        """A plain chain's last state may never be left."""
        scaled = copy.copy(self)
        scaled._longest_start = min(len(inputs) / 2, StayTransition._longest_start)
        return scaled

    def coefficients_for(self, matrix: Floats) -> Floats:
        """With the plain chain's mean stays, as far as the minimums allow."""
        n = len(matrix)
        jumps = (matrix + 1e-12) * (1 - np.eye(n)) if n > 1 else np.ones((1, 1))
        leaving = jumps.sum(axis=1)
        jumps /= leaving[:, None]
        minimum = self._minimum_for(n)
        extra = np.maximum(1 / leaving - minimum, _LEAST_EXTRA + (minimum - 1) / 2)
        if self.durations is None:
            return (jumps / (1 + extra)[:, None] + np.diag(extra / (1 + extra))).T
        table = np.ones((len(self.durations.table()), n))  # a size of one makes a geometric law
        if isinstance(self.durations, Categorical):
            table *= self.durations.table().mean(axis=1, keepdims=True)
        else:
            table[0] = np.minimum(extra, self._longest_start)
        return np.vstack([jumps.T, self.durations.tied(table)])

    def renumbered(self, coefficients: Floats, order: Integers) -> Floats:
        return np.vstack([coefficients[order], coefficients[len(order) :]])[:, order]

    def steadied(self, coefficients: Floats, matrix: Floats, visits: Floats) -> Floats:
        """A jump that has not been seen gets a tenth of one."""
        n = len(matrix)
        own = self.with_coefficients(coefficients)
        n_draws = visits if self.durations is None else visits / own.mean_durations
        jumps = np.where(own.matrix > 0, np.maximum(own.matrix, 0.1 / (n_draws[:, None] + n)), 0)
        return np.vstack([(jumps / jumps.sum(axis=1, keepdims=True)).T, coefficients[n:]])

    @cached_property
    def _survivals(self) -> Floats:
        """(N, W + 1): the chance of at least so many extra steps."""
        return np.exp(self.laws(False).log_tables()[1])

    def _extras(self, states: NDArray[np.int32], rng: "np.random.Generator") -> Floats:
        if self.durations is not None:
            return self.durations.sample(states, rng).astype(np.float64)
        leaving = self._jumps.sum(axis=1)[states].clip(0, 1)
        return np.where(leaving > 0, rng.geometric(np.maximum(leaving, 1e-18)) - 1.0, np.inf)

    def _rest_of_a_stay(self, state: int, rng: "np.random.Generator") -> float:
        """From a step that is chosen in equilibrium, that step included."""
        place = rng.random() * self.mean_durations[state]
        minimum = self.minimums[state]
        if place < minimum - 1:
            return float(np.floor(place) + 1)
        if self.durations is None:
            return float(minimum + self._extras(np.array([state], np.int32), rng)[0])
        return float(minimum + self._survivals[state].cumsum().searchsorted(place - (minimum - 1)))

    def walk_stays(
        self, initial: Floats, is_stationary: bool, length: int, rng: "np.random.Generator"
    ) -> NDArray[np.int32]:
        """A random path."""
        leaving = self._jumps.sum(axis=1, keepdims=True)
        jumps = ConstantTransition(np.where(leaving > 0, self._jumps / np.maximum(leaving, 1e-300), self.matrix))
        path = np.empty(length, np.int32)
        done = 0
        while done < length:
            n_stays = min(int((length - done) / self.mean_durations.min()) + 1, 1 << 16)
            states = jumps.walk(jumps.table()[path[done - 1]] if done else initial, np.empty((n_stays, 0)), rng)
            stays = self.minimums[states] + self._extras(states, rng)
            if is_stationary and done == 0:
                stays[0] = self._rest_of_a_stay(int(states[0]), rng)
            ends = np.minimum(done + stays.cumsum(), length).astype(np.int64)
            path[done : ends[-1]] = states.repeat(np.diff(ends, prepend=done))
            done = int(ends[-1])
        return path


def _mean_of(durations: Family) -> Floats:
    if isinstance(durations, Categorical):
        return durations.probs @ np.arange(durations.n_symbols)
    return np.ravel(durations.rates if isinstance(durations, Poisson) else cast(NegativeBinomial, durations).means)


def checked_minimum(min_duration: ArrayLike | None, n_states: int) -> int | Integers:
    minimum = regular_array("min_duration", 1 if min_duration is None else min_duration)
    if minimum.dtype.kind not in "iuf":
        raise TypeError(f"min_duration must be a whole number, or one for each state, not {min_duration!r:.60}")
    if minimum.shape not in ((), (n_states,)):
        raise ValueError(f"min_duration has shape {minimum.shape}, but it must be one number, or {n_states}")
    is_valid = (minimum >= 1) & (minimum <= MAX_MINIMUM) & (minimum == np.floor(minimum))
    require(is_valid, "min_duration", minimum, f"a whole number from 1 to {MAX_MINIMUM:,}")
    if (total := int(np.broadcast_to(minimum, n_states).sum())) > MAX_MINIMUMS:
        raise ValueError(f"min_duration comes to {total:,} steps over all states, but the limit is {MAX_MINIMUMS:,}")
    return frozen(minimum.astype(np.int64)) if minimum.ndim else int(minimum)


def _check_durations(durations: Any, matrix: Floats) -> None:
    if not isinstance(durations, NegativeBinomial | Poisson | Categorical):
        raise TypeError(f"durations must be a NegativeBinomial, a Poisson or a Categorical, not {durations!r:.60}")
    if durations.inputs.n_columns or durations.width() != 1 or getattr(durations, "symbols", None) is not None:
        raise ValueError("durations must be one column of counts from 0, with no symbols and no Linear")
    if durations.n_states != len(matrix):
        raise ValueError(f"durations has {durations.n_states} states, but transition has {len(matrix)}")
    if isinstance(durations, Categorical) and durations.n_symbols > LONGEST_WINDOW:
        raise ValueError(f"durations has {durations.n_symbols:,} lengths, but the limit is {LONGEST_WINDOW:,}")
    if len(matrix) == 1:
        raise ValueError("durations needs two states or more, since a stay ends with a jump to another")
    if matrix.diagonal().any():
        state = int(matrix.diagonal().nonzero()[0][0])
        raise ValueError(
            f"transition[{state}][{state}] is {matrix[state, state]}, but with durations the diagonal must be zero: "
            "durations says how long a stay lasts, and transition only where the chain goes next"
        )


def with_stays(plain: Transition, durations: Any, min_duration: ArrayLike | None) -> Transition:
    """From what `HMM` takes. It is `plain` itself if the stays are just geometric."""
    n = plain.n_states
    minimum = checked_minimum(min_duration, n)
    if durations is None and (np.max(minimum) == 1 or n == 1):
        return plain
    name = "min_duration" if durations is None else "durations"
    if not isinstance(plain, ConstantTransition):
        kind = type(plain.stored()).__name__
        raise ValueError(f"{name} and a {kind} transition cannot be combined: stays need one constant matrix")
    if n > MAX_STATES:
        raise ValueError(f"transition has {n} states, but with {name} the limit is {MAX_STATES}")
    if durations is not None:
        _check_durations(durations, plain.table())
    return StayTransition(plain.table(), durations, minimum)


def check_combination(family: Family, has_linear_initial: bool) -> None:
    if family.n_earlier_states or has_linear_initial:
        other = "a Linear initial law" if has_linear_initial else family.class_name
        raise ValueError(f"durations and min_duration cannot be combined with {other}")


def too_long(subject: str) -> ValueError:
    return ValueError(
        f"{subject} stays of more than {LONGEST_WINDOW:,} steps beyond the minimum, which is the limit of durations: "
        "use longer steps, or min_duration with geometric stays"
    )


def check_window(laws: "StayLaws") -> None:
    if laws.lost_mass > 0:
        raise too_long("durations gives too much chance to")


def example_of(durations: Any, min_duration: ArrayLike | None, n_states: int) -> StayTransition | None:
    """From what `fit` takes. None if the stays are just geometric."""
    minimum = checked_minimum(min_duration, n_states)
    family = None
    if durations is not None:
        if not isinstance(durations, str):
            raise TypeError(f"durations must name a family, not {durations!r:.60}: for a given law, fit from an HMM")
        name = one_of("durations", durations.lower().replace("-", "_"), tuple(DURATION_FAMILIES))
        family = DURATION_FAMILIES[name]
        family = family.with_table(np.ones((len(family.table()), n_states)))
    if n_states == 1 or (family is None and np.max(minimum) == 1):
        return None
    return StayTransition((1 - np.eye(n_states)) / (n_states - 1), family, minimum)
