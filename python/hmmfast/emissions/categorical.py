"""Symbols from a finite alphabet."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import categorical
from hmmcore.transitions import markov
from hmmfast._checks import Floats, distributions
from hmmfast._markov import cumulative
from hmmfast._parameters import Group, probability_rows
from hmmfast._sequences import as_numbers
from hmmfast.emissions.alphabet import Alphabet, Label
from hmmfast.emissions.base import Emission, ratio, slots_of


class Categorical(Emission):
    """One of M symbols.

    Parameters
    ----------
    probs : (N, M)
        Each row is a state's law.
    symbols : str or list of labels, optional
        With them the observations are text or labels; without, the numbers 0 to M - 1.
    """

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
        self._set(_splits_text=alphabet is not None and alphabet.is_letters)

    def _fields(self) -> dict[str, Any]:
        return {"probs": self.probs, "symbols": self.symbols}

    def _kernel(self, n_states: int) -> categorical.Categorical:
        return categorical.Categorical(self.probs)

    def _encode(self, y: Any, name: str) -> NDArray[Any]:
        if self._alphabet is not None:
            return self._alphabet.encode(y, name)
        try:
            return as_numbers(y, name)
        except TypeError as error:
            raise TypeError(f"{error}; to take text or labels, give Categorical its symbols=") from None

    def _family(self, sample: Floats) -> Any:
        from hmmfast.learning.families.categorical import CategoricalFamily

        return CategoricalFamily(self, sample)

    def _is_invalid(self, values: Floats) -> NDArray[np.bool_]:
        return (values < 0) | (values > np.floor(values)) | (values >= self.probs.shape[1])

    def _complaint(self, value: str, place: str) -> str:
        count = self.probs.shape[1]
        return f"y has symbol {value} at {place}, but the {count} symbols allowed are 0 to {count - 1} (NaN is missing)"

    def _raw(self) -> Floats:
        return self.probs.T

    def _with_raw(self, raw: Floats) -> Self:
        return type(self)(raw.T, self.symbols)

    def _groups(self) -> list[Group]:
        return [probability_rows("probs", self.probs, slots_of(self.probs))]

    def _raw_gradient(self, statistics: Floats) -> Floats:
        return ratio(statistics, self.probs.T)

    def _moments(self) -> tuple[Floats, Floats]:
        """Of each symbol's indicator, so that the mean is its probability."""
        return self.probs, self.probs * (1 - self.probs)

    def _log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        probs, codes = self.probs.T[:, :, None], values.ravel().astype(np.intp)
        below, above = probs.cumsum(axis=0) - probs / 2, probs[::-1].cumsum(axis=0)[::-1] - probs / 2
        return np.log(below)[codes], np.log(above)[codes]

    def _sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        codes = markov.draw(cumulative(self.probs), states, rng.random(len(states)))
        return codes if self._alphabet is None else self._alphabet.array[codes]
