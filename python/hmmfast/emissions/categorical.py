"""Symbols from a finite alphabet."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.emissions import categorical
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.transitions import markov
from hmmfast._data.alphabet import Alphabet, Label
from hmmfast._data.inputs import Columns, Observed
from hmmfast._data.sequences import as_numbers
from hmmfast._util.arrays import Mask, cumulative, ratio
from hmmfast._util.checks import Floats, Integers, distributions, one_of
from hmmfast._util.parameters import Group, probability_rows
from hmmfast._util.table import slots_of
from hmmfast.emissions.family import Family
from hmmfast.emissions.learner import Learner, normalised
from hmmfast.linear import Linear, Logits, Predictor, Wanted


def checked_unknown(unknown: str) -> str:
    one_of("unknown", unknown, ("error", "missing"))
    return unknown


class Categorical(Family):
    """One of M symbols.

    Parameters
    ----------
    probs : (N, M), or a Linear
        Each row is a state's law.
    symbols : str or list of labels, optional
        With them the observations are text or labels; without, the numbers 0 to M - 1.
    unknown : "error" or "missing"
        What any other symbol is.
    """

    family_name = "categorical"
    is_discrete = True
    support = "a whole number"

    n_states: int
    probs: Floats
    symbols: str | tuple[Label, ...] | None
    unknown: str
    n_symbols: int
    _alphabet: Alphabet | None
    _logits: Logits | None
    """If `probs` is a Linear."""

    def __init__(
        self, probs: ArrayLike | Linear, symbols: str | Iterable[Label] | None = None, unknown: str = "error"
    ) -> None:
        self._set(unknown=checked_unknown(unknown))
        logits = Logits("probs", probs, 2) if isinstance(probs, Linear) else None
        laws = distributions("probs", probs, 2) if not isinstance(probs, Linear) else probs.intercepts
        alphabet = None if symbols is None else Alphabet(symbols, unknown == "missing")
        if alphabet is not None:
            if len(alphabet.labels) != laws.shape[1]:
                raise ValueError(f"symbols has {len(alphabet.labels)} labels, but probs has {laws.shape[1]} columns")
            symbols = symbols if isinstance(symbols, str) else alphabet.labels
        self._set(n_states=len(laws), n_symbols=laws.shape[1], symbols=symbols, _alphabet=alphabet, _logits=logits)
        self._set(probs=laws if logits is None else probs, splits_text=alphabet is not None and alphabet.is_letters)
        if logits is not None:
            self._set(inputs=Columns([Observed(0), *logits.wanted.sources((0,))]))
            self._set(has_linear=True, has_exact_m_step=False)

    def _fields(self) -> dict[str, Any]:
        fields = {"probs": self.probs, "symbols": self.symbols}
        return fields if self.unknown == "error" else fields | {"unknown": self.unknown}

    @classmethod
    def uniform(cls, n_symbols: int, symbols: str | Iterable[Label] | None = None, unknown: str = "error") -> Self:
        """Its example, which needs an alphabet as the other families' do not."""
        return cls(np.full((2, n_symbols), 1 / n_symbols), symbols, unknown)

    def width(self, n_states: int | None = None) -> int:
        return 1

    def linear_names(self) -> list[str]:
        return ["probs"]

    def depending_on(self, name: str, wanted: Wanted) -> Self:
        with np.errstate(divide="ignore"):
            return type(self)(wanted.flat(np.log(self.probs)), self.symbols, self.unknown)

    def without_inputs(self) -> Self:
        return self if self._logits is None else type(self)(self._logits.laws(), self.symbols, self.unknown)

    def predictors(self) -> list[Predictor]:
        return [] if self._logits is None else [own.shifted(0, 1) for own in self._logits.predictors()]

    def from_levels(self, levels: Floats) -> Floats:
        return normalised(np.exp(levels - levels.max(axis=0)))

    def to_levels(self, plain: Floats) -> Floats:
        return np.log(np.maximum(plain, 1e-300))

    def kernel(self, n_states: int) -> Kernel:
        if self._logits is None:
            return categorical.Categorical(self.probs)
        from hmmcore.emissions.linear_categorical import LinearCategorical

        return LinearCategorical(self._logits.kernel())

    @property
    def takes_plain_numbers(self) -> bool:
        return self.symbols is None and self.unknown == "error"

    def encode(self, y: Any, name: str) -> NDArray[Any]:
        codes = self._codes(y, name)
        if self.unknown == "error":
            return codes
        is_unknown = ((codes < 0) | (codes >= self.n_symbols)) & ~self.is_outside_support(codes)
        return np.where(is_unknown, np.nan, codes) if is_unknown.any() else codes

    def _codes(self, y: Any, name: str) -> NDArray[Any]:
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
        return (values < 0) | (values > np.floor(values)) | (values >= self.n_symbols)

    def complaint(self, value: str, place: str) -> str:
        count = self.n_symbols
        return f"y has symbol {value} at {place}, but the {count} symbols allowed are 0 to {count - 1} (NaN is missing)"

    def table(self) -> Floats:
        return self.probs.T if self._logits is None else self._logits.table()

    def with_table(self, table: Floats) -> Self:
        return type(self)(
            table.T if self._logits is None else self._logits.with_table(table).linear, self.symbols, self.unknown
        )

    def parameter_groups(self) -> list[Group]:
        symbols = None if self._alphabet is None else self._alphabet.labels
        if self._logits is not None:
            return self._logits.parameter_groups(symbols)
        return [probability_rows("probs", self.probs, slots_of(self.probs)).over(symbols)]

    def table_gradient(self, statistics: Floats) -> Floats:
        if self._logits is not None:
            return self.kernel(self.n_states).gradient(statistics)
        return ratio(statistics, self.probs.T)

    def _laws(self, rows: Floats | None) -> Floats:
        """(T, N, M) at the kernel's rows, or with 1 for T where they are constant."""
        if self._logits is None:
            return self.probs[None]
        if rows is None:
            raise TypeError("this Categorical depends on inputs, so its states have no one law")
        return self._logits.laws(rows[:, 1:])

    def moments(self) -> tuple[Floats, Floats]:
        """Of each symbol's indicator, so that the mean is its probability."""
        (probs,) = self._laws(None)
        return probs, probs * (1 - probs)

    def forecast(self, laws: Floats, matrices: Floats, rows: Floats) -> tuple[Floats, Floats]:
        probs = self._laws(rows)
        return self.mixed(laws, probs, probs * (1 - probs))

    def quantile(self, level: float, laws: Floats, matrices: Floats, rows: Floats) -> Floats:
        """Symbols have no order. As in `forecast`, there is a column for each."""
        return np.full((len(laws), self.n_symbols), np.nan)

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        probs = self._laws(values[:, 0])
        steps = np.arange(len(values)) if len(probs) > 1 else 0
        codes = values[:, 0, 0].round().astype(np.intp)
        share_below = (1 + np.sign(values[:, 0, :1] - codes[:, None])) / 2
        own = probs[steps, :, codes]
        padded = np.pad(probs, ((0, 0), (0, 0), (1, 1)))
        below = padded.cumsum(axis=2)[steps, :, codes] + share_below * own
        above = padded[:, :, ::-1].cumsum(axis=2)[:, :, ::-1][steps, :, codes + 2] + (1 - share_below) * own
        return np.log(below)[:, :, None], np.log(above)[:, :, None]

    def _drawn(self, laws: Floats, rows: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        codes = markov.draw(cumulative(laws), rows, rng.random(len(rows)))
        return codes if self._alphabet is None else self._alphabet.array[codes]

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        return self._drawn(self._laws(None)[0], states, rng)

    def sample_given(self, states: NDArray[np.int32], rng: "np.random.Generator", rows: Floats) -> NDArray[Any]:
        if self._logits is None:
            return self.sample(states, rng)
        steps = np.arange(len(states), dtype=np.int32)
        return self._drawn(self._laws(rows)[steps, states], steps, rng)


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
