"""Symbols from a finite alphabet."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import categorical
from hmmcore.transitions import markov
from hmmfast._data.alphabet import Alphabet, Label
from hmmfast._data.sequences import as_numbers
from hmmfast._util.arrays import Mask, cumulative, ratio
from hmmfast._util.checks import Floats, Integers, distributions
from hmmfast._util.parameters import Group, probability_rows
from hmmfast._util.table import slots_of
from hmmfast.emissions.family import Family
from hmmfast.emissions.learner import Learner, normalised


class Categorical(Family):
    """One of M symbols.

    Parameters
    ----------
    probs : (N, M)
        Each row is a state's law.
    symbols : str or list of labels, optional
        With them the observations are text or labels; without, the numbers 0 to M - 1.
    """

    family_name = "categorical"
    is_discrete = True
    support = "a whole number"

    n_states: int
    probs: Floats
    symbols: str | tuple[Label, ...] | None
    _alphabet: Alphabet | None

    def __init__(self, probs: ArrayLike, symbols: str | Iterable[Label] | None = None) -> None:
        probs = distributions("probs", probs, 2)
        alphabet = None if symbols is None else Alphabet(symbols)
        if alphabet is not None:
            if len(alphabet.labels) != probs.shape[1]:
                raise ValueError(f"symbols has {len(alphabet.labels)} labels, but probs has {probs.shape[1]} columns")
            symbols = symbols if isinstance(symbols, str) else alphabet.labels
        self._set(n_states=len(probs), probs=probs, symbols=symbols, _alphabet=alphabet)
        self._set(splits_text=alphabet is not None and alphabet.is_letters)

    def _fields(self) -> dict[str, Any]:
        return {"probs": self.probs, "symbols": self.symbols}

    @classmethod
    def uniform(cls, n_symbols: int, symbols: str | Iterable[Label] | None = None) -> Self:
        """Its example, which needs an alphabet as the other families' do not."""
        return cls(np.full((2, n_symbols), 1 / n_symbols), symbols)

    def kernel(self, n_states: int) -> categorical.Categorical:
        return categorical.Categorical(self.probs)

    def encode(self, y: Any, name: str) -> NDArray[Any]:
        if self._alphabet is not None:
            return self._alphabet.encode(y, name)
        try:
            return as_numbers(y, name)
        except TypeError as error:
            raise TypeError(f"{error}; to take text or labels, give Categorical its symbols=") from None

    @classmethod
    def is_outside_support(cls, values: Floats) -> Mask:
        """Until the alphabet is known, any whole number may be a symbol."""
        return (values > np.floor(values)) | np.isinf(values)

    def is_invalid(self, values: Floats) -> Mask:
        return (values < 0) | (values > np.floor(values)) | (values >= self.probs.shape[1])

    def complaint(self, value: str, place: str) -> str:
        count = self.probs.shape[1]
        return f"y has symbol {value} at {place}, but the {count} symbols allowed are 0 to {count - 1} (NaN is missing)"

    def table(self) -> Floats:
        return self.probs.T

    def with_table(self, table: Floats) -> Self:
        return type(self)(table.T, self.symbols)

    def parameter_groups(self) -> list[Group]:
        return [probability_rows("probs", self.probs, slots_of(self.probs))]

    def table_gradient(self, statistics: Floats) -> Floats:
        return ratio(statistics, self.probs.T)

    def moments(self) -> tuple[Floats, Floats]:
        """Of each symbol's indicator, so that the mean is its probability."""
        return self.probs, self.probs * (1 - self.probs)

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        probs = self.probs.T[:, :, None]
        codes = values.ravel().astype(np.intp)
        below = probs.cumsum(axis=0) - probs / 2
        above = probs[::-1].cumsum(axis=0)[::-1] - probs / 2
        return np.log(below)[codes], np.log(above)[codes]

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        codes = markov.draw(cumulative(self.probs), states, rng.random(len(states)))
        return codes if self._alphabet is None else self._alphabet.array[codes]


class CategoricalLearner(Learner, family=Categorical):
    example: Categorical

    def local(self, windows: Floats) -> Floats:
        n_windows = len(windows)
        n_symbols = self.example.probs.shape[1]
        window, step = np.nonzero(windows[:, :, 0] == windows[:, :, 0])
        cells = windows[window, step, 0].astype(np.intp) * n_windows + window
        counts = np.bincount(cells, minlength=n_symbols * n_windows).reshape(n_symbols, n_windows)
        overall = counts.sum(axis=1, keepdims=True) + 0.5
        return normalised(counts + overall * (max(1, 0.1 * windows.shape[1]) / overall.sum()))

    def nudged(self, table: Floats, noise: Floats) -> Floats:
        return normalised(table * np.exp(0.4 * noise))

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        """Each symbol goes mostly to one state."""
        overall = self.local(self.sample[None, :8192])
        return normalised(overall * (rng.dirichlet(np.full(local.shape[1], 0.3), len(local)) + 0.01))

    def order(self, table: Floats) -> Integers:
        return np.argsort(np.arange(len(table)) @ table, kind="stable")

    def distance(self, left: Floats, right: Floats) -> float:
        return float((left != right).mean())
