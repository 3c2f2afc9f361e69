"""Choosing the number of states, or one of several models."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from hmmfast._util.checks import one_of, whole_number
from hmmfast._util.report import Report
from hmmfast.learning.batch.comparable import on_same_observations
from hmmfast.learning.batch.cross_validation import held_out_log_likelihood
from hmmfast.learning.batch.fit import fit
from hmmfast.learning.batch.request import Families
from hmmfast.learning.batch.result import FitResult
from hmmfast.model import HMM
from hmmfast.results import import_pandas

if TYPE_CHECKING:
    import pandas as pd

_TITLES = {"n_states": "states", "n_parameters": "parameters", "log_likelihood": "log-likelihood"}


class Selection:
    """A table of fits.

    Attributes
    ----------
    fits : dict
        From each number of states to its result; or from each start model's position in the list.
    best : FitResult
    cv : dict
        Under criterion="cv", the held-out log-likelihoods by the same keys. Higher is better.
    """

    def __init__(
        self, fits: dict[int, FitResult], criterion: str, cv: dict[int, float] | None = None, has_starts: bool = False
    ) -> None:
        self.fits = fits
        self.criterion = criterion
        self.cv = cv or {}
        self._has_starts = has_starts
        self.best = self._winner()

    def _cost(self, key: int) -> float:
        """By the criterion, without unearned narrowness."""
        result = self.fits[key]
        return -self.cv[key] if self.cv else getattr(result, self.criterion) + 2 * result._soundness.unearned

    def _winner(self) -> FitResult:
        """Of a flawed fit's states, only the real ones count."""
        leader = min(self.fits, key=self._cost)
        n_real = self.fits[leader].model.n_states - self.fits[leader]._soundness.n_flawed_states
        # A wild value can claim a state in every fit. Then the one with a state to spare for it is the best there is.
        sound = [
            key for key, fit in self.fits.items() if fit.model.n_states >= n_real and not fit._soundness.n_flawed_states
        ]
        return self.fits[min(sound, key=self._cost, default=leader)]

    def __iter__(self) -> Iterator[FitResult]:
        return iter(self.fits.values())

    def __len__(self) -> int:
        return len(self.fits)

    def _columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {"n_states": [result.model.n_states for result in self]}
        for name in ("n_parameters", "log_likelihood", "aic", "bic"):
            columns[name] = [getattr(result, name) for result in self]
        return columns | ({"cv": list(self.cv.values())} if self.cv else {})

    def to_frame(self) -> "pd.DataFrame":
        return import_pandas().DataFrame(self._columns() | {"converged": [result.converged for result in self]})

    def _report(self) -> Report:
        columns = {
            _TITLES.get(name, name.upper()): [f"{value:.3f}" if name[:2] != "n_" else str(value) for value in column]
            for name, column in self._columns().items()
        }
        if self._has_starts:
            columns = {
                "model": [f"{key}: {type(fit.model.emission).__name__}" for key, fit in self.fits.items()]
            } | columns
        best = f"best by {self.criterion.upper()}"
        columns[""] = ["; ".join([best] * (fit is self.best) + [fit.reason] * (not fit.converged)) for fit in self]
        return Report([], list(columns), [list(row) for row in zip(*columns.values(), strict=True)])

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


def _keyed_starts(starts: Iterable[int] | Iterable[HMM]) -> dict[int, int | HMM]:
    if not isinstance(starts, Iterable):
        raise TypeError(
            f"n_states must be several numbers of states, such as range(2, 7), or a list of models, not {starts!r:.80}"
        )
    given: list[Any] = list(starts)
    if not given:
        raise ValueError("n_states is empty")
    if not any(isinstance(start, HMM) for start in given):
        return {n: n for n in (whole_number("n_states", n, 1) for n in given)}
    for index, start in enumerate(given):
        if not isinstance(start, HMM):
            raise TypeError(f"n_states[{index}] is {start!r:.60}, but the others are models: give only one kind")
    return dict(enumerate(given))


def select(
    y: Any,
    n_states: Iterable[int] | Iterable[HMM],
    family: Families = None,
    *,
    criterion: str = "bic",
    folds: int = 5,
    **options: Any,
) -> Selection:
    """Fit each number of states, or each of a list of start models, and pick one. Other options go to `fit`.

    Parameters
    ----------
    criterion : "bic", "aic" or "cv"
        "cv" is the log-likelihood of held-out data: of whole sequences, or of blocks if one sequence is most of `y`.
        Each compares the models on the same observations, whatever their orders of autoregression.
    folds : int
        For "cv": how many times each model is fitted again, each time without a part of the data.
    """
    one_of("criterion", criterion, ("bic", "aic", "cv"))
    folds = whole_number("folds", folds, 2, 10_000)
    starts = _keyed_starts(n_states)
    results = on_same_observations([fit(y, start, family, **options) for start in starts.values()])
    fits = dict(zip(starts, results, strict=True))
    cv = {key: held_out_log_likelihood(result, folds) for key, result in fits.items()} if criterion == "cv" else None
    return Selection(fits, criterion, cv, any(isinstance(start, HMM) for start in starts.values()))
