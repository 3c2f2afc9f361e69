"""Choosing the number of states."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from hmmfast._util.checks import one_of, whole_number
from hmmfast.learning.batch.fit import fit
from hmmfast.learning.batch.request import Families
from hmmfast.learning.batch.result import FitResult
from hmmfast.results import import_pandas

if TYPE_CHECKING:
    import pandas as pd


class Selection:
    """A table of fits. `fits` maps each number of states to its result, and `best` is the result that wins."""

    def __init__(self, fits: dict[int, FitResult], criterion: str) -> None:
        self.fits = fits
        self.criterion = criterion
        self.best = self._winner()

    def _winner(self) -> FitResult:
        """By the criterion, without unearned narrowness. Of a flawed fit's states, only the real ones count."""
        earned = {n: getattr(fit, self.criterion) + 2 * fit._soundness.unearned for n, fit in self.fits.items()}
        leader = min(earned, key=earned.__getitem__)
        n_real = leader - self.fits[leader]._soundness.n_flawed_states
        # A wild value can claim a state in every fit. Then the one with a state to spare for it is the best there is.
        sound = [n for n, fit in self.fits.items() if n >= n_real and fit._soundness.n_flawed_states == 0]
        return self.fits[min(sound, key=earned.__getitem__, default=leader)]

    def __iter__(self) -> Iterator[FitResult]:
        return iter(self.fits.values())

    def __len__(self) -> int:
        return len(self.fits)

    def to_frame(self) -> "pd.DataFrame":
        columns = ["n_parameters", "log_likelihood", "aic", "bic", "converged"]
        table = {name: [getattr(result, name) for result in self] for name in columns}
        return import_pandas().DataFrame({"n_states": list(self.fits), **table})

    def __repr__(self) -> str:
        lines = [f"states parameters {'log-likelihood':>16} {'AIC':>14} {'BIC':>14}"]
        for n, result in self.fits.items():
            notes = [f"best by {self.criterion.upper()}"] if result is self.best else []
            if not result.converged:
                notes.append(result.reason)
            figures = f"{result.n_parameters:10} {result.log_likelihood:16.3f} {result.aic:14.3f} {result.bic:14.3f}"
            lines.append(f"{n:6} {figures}  {'; '.join(notes)}".rstrip())
        return "\n".join(lines)


def select(
    y: Any, n_states: Iterable[int], family: Families = None, *, criterion: str = "bic", **options: Any
) -> Selection:
    """Fit each number of states, and pick by "bic" or "aic". Other options go to `fit`."""
    one_of("criterion", criterion, ("bic", "aic"))
    if not isinstance(n_states, Iterable):
        raise TypeError(f"n_states must be several numbers of states, such as range(2, 7), not {n_states!r}")
    sizes = dict.fromkeys(whole_number("n_states", n, 1) for n in n_states)
    if not sizes:
        raise ValueError("n_states is empty")
    return Selection({n: fit(y, n, family, **options) for n in sizes}, criterion)
