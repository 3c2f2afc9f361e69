"""How a chain depends on inputs or on time in a state: what is needed to make one from a parameter table."""

from typing import Any, NamedTuple, Self

import numpy as np

from hmmcore.transitions.chain import Chain
from hmmfast._data.inputs import Input
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.table import PLAIN, Layout, initial_part, renumbered, transition_part
from hmmfast.linear import Linear, Logits, Predictor, count_rows, with_outcomes_renumbered
from hmmfast.transitions.base import Transition
from hmmfast.transitions.constant import ConstantTransition
from hmmfast.transitions.driven import DrivenTransition
from hmmfast.transitions.logit import LogitTransition
from hmmfast.transitions.rates import Rates, RatesTransition
from hmmfast.transitions.stays import SPARE_WINDOWS, StayTransition

_SEQUENCES_A_COEFFICIENT = 10  # with fewer, the slopes of the first state's law may be anything


def transition_of(given: Any) -> Transition:
    """From what `HMM` takes."""
    if isinstance(given, Linear):
        return LogitTransition(given)
    return RatesTransition(given) if isinstance(given, Rates) else ConstantTransition(given)


def opening_of(initial: Linear) -> Logits:
    return Logits("initial", initial, 1)


def chain_of(transition: Transition, initial: Floats, opening: Logits | None, is_stationary: bool) -> Chain:
    """A new kernel."""
    if isinstance(transition, StayTransition):
        return transition.chain(initial, transition.laws(is_stationary))
    if opening is None and not (is_stationary and isinstance(transition, DrivenTransition)):
        return transition.kernel(initial)
    from hmmcore.transitions import openings

    if opening is None:
        return transition.kernel(np.full(len(initial), 1 / len(initial)), openings.StationaryOpening())
    is_possible = opening.is_possible[0]
    return transition.kernel(is_possible / is_possible.sum(), openings.LogitOpening(opening.kernel()))


class ChainForm(NamedTuple):
    """Examples, with any number of states. None stands for a constant matrix, or for a law that needs no inputs."""

    transition: DrivenTransition | None = None
    opening: Logits | None = None

    @property
    def is_plain(self) -> bool:
        return self.transition is None and self.opening is None

    @property
    def stays(self) -> StayTransition | None:
        return self.transition if isinstance(self.transition, StayTransition) else None

    @property
    def has_inputs(self) -> bool:
        return not self.is_plain and self.stays is None

    def sources(self, is_stationary: bool) -> tuple[Input, ...]:
        """Of the columns that end each row of the data."""
        of_transition = () if self.transition is None else self.transition.sources(is_stationary)
        return of_transition + (() if self.opening is None else self.opening.wanted.sources("at starts"))

    def transition_inputs(self, rows: Floats) -> Floats:
        rows = rows[:, None] if rows.ndim == 1 else rows
        first = rows.shape[1] - len(self.sources(False))
        return rows[:, first : first + (0 if self.transition is None else len(self.transition.sources(False)))]

    def scaled_for(self, rows: Floats) -> Self:
        """For starts that suit these rows of the data."""
        if self.transition is None:
            return self
        return self._replace(transition=self.transition.scaled_for(self.transition_inputs(rows)))

    def layout(self, n_states: int) -> Layout:
        if self.is_plain:
            return PLAIN
        return Layout(
            0 if self.transition is None else len(self.transition.coefficients_for(np.eye(n_states))),
            0 if self.opening is None else n_states * count_rows(self.opening.wanted.n_inputs),
        )

    def completed(self, plain: Floats, n_emission_rows: int) -> Floats:
        """A plain table gets coefficients that give about its own chain whatever the inputs. Others stay as is."""
        if self.is_plain or len(plain) > plain.shape[1] + n_emission_rows + 1:
            return plain
        matrix = transition_part(plain)
        parts = [matrix]
        if self.transition is not None:
            parts.append(self.transition.coefficients_for(matrix))
        if self.opening is not None:
            parts.append(self.opening.flat_table(initial_part(plain)[None]))
        return np.vstack([*parts, plain[len(matrix) :]])

    def renumbered(self, table: Floats, order: Integers) -> Floats:
        """The same model, in which state i is what was state order[i]."""
        layout = self.layout(table.shape[1])
        result = renumbered(table, order)
        if self.transition is not None:
            layout.coefficients(result)[:] = self.transition.renumbered(layout.coefficients(table), order)
        if self.opening is not None:
            layout.opening(result)[:] = with_outcomes_renumbered(layout.opening(table), order)
        return result

    def steadied(self, table: Floats, visits: Floats) -> Floats:
        """For a recursion to start from, as `DrivenTransition.steadied`. `visits` ends with the sequences."""
        n = table.shape[1]
        layout = self.layout(n)
        table = table.copy()
        if self.transition is not None:
            coefficients = layout.coefficients(table)
            coefficients[:] = self.transition.steadied(coefficients, transition_part(table), visits[:n])
        if self.opening is not None and visits[n] < _SEQUENCES_A_COEFFICIENT * n * (1 + self.opening.wanted.n_inputs):
            layout.opening(table)[:] = self.opening.flat_table(initial_part(table)[None])
        return table

    def at(self, table: Floats) -> "ChainForm":
        """With the numbers of this table."""
        layout = self.layout(table.shape[1])
        transition = self.transition and self.transition.with_coefficients(layout.coefficients(table))
        return ChainForm(transition, self.opening and self.opening.with_table(layout.opening(table)))

    def mutable_chain(self, table: Floats, is_stationary: bool, longest_window: int | None = None) -> Chain | None:
        """A kernel that an estimator may change; or None for the constant one that it would make itself.

        A window of durations follows their law up to `longest_window`. Without that it is fixed, so that the vectors
        keep their size, and has some room to spare.
        """
        if self.is_plain:
            return None
        own = self.at(table)
        if (stays := own.stays) is not None:
            window = longest_window or SPARE_WINDOWS * stays.laws(False).window
            return stays.chain(initial_part(table).copy(), stays.laws(is_stationary, window, bool(longest_window)))
        transition = own.transition or ConstantTransition(transition_part(table), changes=True)
        return chain_of(transition, initial_part(table).copy(), own.opening, is_stationary)

    def predictors(self, n_states: int, first_column: int) -> list[Predictor]:
        """In the whole table and the whole rows, for examples that have this many states."""
        found = [] if self.transition is None else self.transition.predictors()
        if self.opening is not None:
            n_columns = len(self.sources(False)) - self.opening.wanted.n_inputs
            found += [
                own.shifted(self.layout(n_states).n_coefficient_rows, n_columns) for own in self.opening.predictors()
            ]
        return [own.shifted(n_states, first_column) for own in found]


CONSTANT_CHAIN = ChainForm()
