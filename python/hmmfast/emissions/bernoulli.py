"""Events that happen or do not, such as choices and chromatin marks."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers, batches
from hmmfast.emissions.elementwise import Elementwise
from hmmfast.emissions.learner import Learner, window_means
from hmmfast.emissions.scalars import PROBABILITY, Role, Value

if TYPE_CHECKING:
    from hmmcore.emissions import elementwise

_PATTERN_WIDTHS = range(3, 34)  # beyond which a double cannot hold the code, of a digit in base 3 for each column
_SHORTEST_IN_PATTERNS = 10_000
_MOST_PATTERNS = 4096
_LEAST_REPEATS = 100


class Bernoulli(Elementwise):
    """Independent columns of zeros and ones.

    Parameters
    ----------
    probs : (N,) or (N, D), or a Linear
        Of a one. A probability of 0 or 1 is structure, not a parameter.
    """

    family_name = "bernoulli"
    is_discrete = True
    support = "0 or 1"
    law = "counts.Bernoulli"
    roles: ClassVar[dict[str, Role]] = {"probs": PROBABILITY}

    probs: Floats

    def __init__(self, probs: Value) -> None:
        super().__init__(probs)

    def kernel_class(self) -> "type[elementwise.Elementwise]":
        from hmmcore.emissions import bernoulli

        has_own_laws = not self.has_linear and self.scalars[0].rows_in_cell == 2
        return bernoulli.Bernoulli if has_own_laws else super().kernel_class()

    def shortcut(self, rows: NDArray[Any]) -> tuple[Kernel, NDArray[Any]] | None:
        """Each row as the number of its pattern, where those are few, as among chromatin marks."""
        from hmmcore.emissions.patterns import Patterns

        width = self.width()
        if rows.shape[1:] != (width,) or width not in _PATTERN_WIDTHS or len(rows) < _SHORTEST_IN_PATTERNS:
            return None
        places = 3.0 ** np.arange(width)
        codes = np.concatenate([np.fmin(rows[part], 2) @ places for part in batches(len(rows), width)])
        distinct = np.unique(codes)
        if len(distinct) > min(_MOST_PATTERNS, len(rows) / _LEAST_REPEATS):
            return None
        digits = distinct[:, None] // places % 3
        kernel = Patterns(self.kernel(len(self.probs)), np.where(digits == 2, np.nan, digits))
        return kernel, distinct.searchsorted(codes).astype(np.uint16)

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        return (values != 0) & (values != 1) & (values == values)

    def remedy(self, value: float) -> str | None:
        if 0 < value < 1:
            return 'for proportions, use "beta"'
        return 'recode the two outcomes, as by y > 0, or use "categorical"'

    def draw(self, rng: "np.random.Generator", *parameters: Floats) -> Integers:
        return (rng.random(parameters[0].shape) < parameters[0]).astype(np.int64)

    def moments_of(self, *parameters: Floats) -> tuple[Floats, Floats]:
        (probs,) = parameters
        return probs, probs * (1 - probs)

    def tails_of(self, values: Floats, *parameters: Floats) -> tuple[Floats, Floats]:
        (probs,) = parameters
        of_zero, of_one = (1 + np.sign(values)) / 2, (1 + np.sign(values - 1)) / 2  # the shares that lie below
        return np.log(of_zero * (1 - probs) + of_one * probs), np.log(
            (1 - of_zero) * (1 - probs) + (1 - of_one) * probs
        )


class BernoulliLearner(Learner, family=Bernoulli):
    """Each column has two rows of the table, which are its law."""

    def __init__(self, example: Bernoulli, sample: Floats) -> None:
        super().__init__(example, sample)
        self.cost = 1 + sample.shape[1] / 4

    def _table_of(self, probabilities: Floats) -> Floats:
        return np.stack([probabilities, 1 - probabilities], axis=1).reshape(self.size, -1)

    def local(self, windows: Floats) -> Floats:
        overall = window_means(windows.reshape(1, -1, windows.shape[2]), 0.5, 1)[0]
        return self._table_of(window_means(windows, overall, max(0.5, 0.05 * windows.shape[1]))[0].T)

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        return self._table_of(PROBABILITY.from_link(PROBABILITY.to_link(table[::2]) + 0.6 * noise[::2]))

    def order(self, table: Floats) -> Integers:
        return np.lexsort(table[::2][::-1])
