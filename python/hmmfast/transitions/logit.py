"""Transitions that a `Linear` gives: each row is a multinomial logit in the inputs."""

from typing import TYPE_CHECKING, Self

import numpy as np

from hmmfast._data.inputs import Input
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.parameters import Group
from hmmfast.linear import Linear, Logits, Predictor, count_rows, with_outcomes_renumbered
from hmmfast.transitions.driven import DrivenTransition

if TYPE_CHECKING:
    from hmmcore.transitions import driven

MAX_STATES = 128
_MOVES_A_COEFFICIENT = 4  # with fewer, the slopes of a move may be anything


class LogitTransition(DrivenTransition):
    def __init__(self, linear: Linear) -> None:
        self._logits = Logits("transition", linear, 2, is_square=True)
        self.n_states = self._logits.n_laws
        if self.n_states > MAX_STATES:
            raise ValueError(f"transition has {self.n_states} states, but the limit for a Linear is {MAX_STATES}")
        self.mean_matrix = self._logits.typical_laws()

    def _kernel(self, initial: Floats) -> "driven.DrivenTransition":
        from hmmcore.transitions import logit

        return logit.LogitTransition(self.mean_matrix, initial, self._logits.kernel())

    def stored(self) -> Linear:
        return self._logits.linear

    def sources(self, is_stationary: bool) -> tuple[Input, ...]:
        return self._logits.wanted.sources("always" if is_stationary else "after starts")

    def parameter_groups(self) -> list[Group]:
        return [group.shifted(self.n_states**2) for group in self._logits.parameter_groups()]

    def predictors(self) -> list[Predictor]:
        return self._logits.predictors()

    def coefficients(self) -> Floats:
        return self._logits.table()

    def with_coefficients(self, coefficients: Floats) -> Self:
        return type(self)(self._logits.with_table(coefficients).linear)

    def coefficients_for(self, matrix: Floats) -> Floats:
        return self._logits.flat_table(matrix)

    def renumbered(self, coefficients: Floats, order: Integers) -> Floats:
        return with_outcomes_renumbered(coefficients, order)[:, order]

    def steadied(self, coefficients: Floats, matrix: Floats, visits: Floats) -> Floats:
        n_inputs = self._logits.wanted.n_inputs
        is_doubtful = matrix * visits[:, None] < _MOVES_A_COEFFICIENT * (1 + n_inputs)
        # Every move's odds are against the stay, so they are as doubtful as that is.
        is_doubtful |= is_doubtful.diagonal()[:, None]
        np.fill_diagonal(is_doubtful, False)
        flat = self.with_coefficients(self.coefficients_for(matrix)).coefficients()
        fitted = self.with_coefficients(coefficients).coefficients()
        return np.where(is_doubtful.T.repeat(count_rows(n_inputs), axis=0), flat, fitted)
