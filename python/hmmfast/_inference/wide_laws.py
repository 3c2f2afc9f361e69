"""The filter's laws in wide numbers, which cannot underflow."""

from typing import NamedTuple

import numpy as np

from hmmfast._util.checks import Floats, Integers


class WideLaws(NamedTuple):
    """(T, N) mantissas and their binary exponents, in the order in which hmmcore.filter fills them."""

    filtered: Floats
    predicted: Floats
    filtered_exponents: Floats
    predicted_exponents: Floats

    @classmethod
    def empty(cls, length: int, n_states: int) -> "WideLaws":
        return cls(*np.empty((4, length, n_states)))

    def predicted_rows(self, steps: slice = slice(None)) -> Floats:
        """(steps, 2 N): mantissas and then exponents, as a recursion takes a law to start from."""
        return np.hstack([self.predicted[steps], self.predicted_exponents[steps]])

    def log_filtered(self, steps: slice | Integers) -> Floats:
        return _logs(self.filtered[steps], self.filtered_exponents[steps])

    def log_predicted(self, steps: slice | Integers) -> Floats:
        return _logs(self.predicted[steps], self.predicted_exponents[steps])


def _logs(mantissas: Floats, exponents: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(mantissas) + np.log(2) * exponents
