"""A fitted model, and how far to trust it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.sequences import Sequences
from hmmfast._inference.naming import described_start
from hmmfast._inference.residuals import pseudo_residuals
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Seed
from hmmfast._util.report import Report, rounded
from hmmfast._util.table import initial_part
from hmmfast.learning import uncertainty
from hmmfast.learning.batch.derived import Estimate, derived, normal_quantile
from hmmfast.learning.batch.identification import ALL_IDENTIFIED, Unidentified
from hmmfast.learning.batch.ranges import Ranges, TableRanges
from hmmfast.learning.batch.sources import LocalData, Source
from hmmfast.learning.batch.training import Training
from hmmfast.learning.uncertainty import Spread
from hmmfast.model import HMM, with_table
from hmmfast.results import import_pandas

if TYPE_CHECKING:
    import pandas as pd


class Soundness(NamedTuple):
    """What `select` needs to know of a fit's flaws."""

    n_flawed_states: int = 0
    unearned: float = 0.0
    """The nats of the log-likelihood that come from narrowness which the data cannot show."""


SOUND = Soundness()
_QUICK_WORK = 5e7  # densities, which take about a second


class Recipe(NamedTuple):
    """How `select` repeats a fit on other data."""

    training: Training
    refit: Callable[..., "FitResult"]
    """It takes a Training, and `known_states` by name."""


class FitResult:
    """It keeps a reference to the data, for errors, residuals and plots.

    Attributes
    ----------
    model : HMM
    log_likelihood : float
        Of the data, and of the known states if there were any.
    converged : bool
        Whether the climb ended at a maximum at which every state is real: none is empty, a twin, or collapsed.
    reason : str
        Why it stopped; and which coefficients of inputs the data does not identify, if any.
    history : array
        The best log-likelihood after each pass over the data, in the last climb. It includes a prior's terms.
    n_observations : int
        The steps that are not wholly missing.
    """

    _recipe: Recipe

    def __init__(
        self,
        model: HMM,
        history: list[float],
        converged: bool,
        reason: str,
        source: Source,
        is_free: Mask,
        n_observations: int,
        soundness: Soundness = SOUND,
        unidentified: Unidentified = ALL_IDENTIFIED,
    ) -> None:
        self.model = model
        self.history = np.array(history)
        self.log_likelihood = history[-1]
        if isinstance(source, LocalData) and source.prior is not None:
            self.log_likelihood = source.with_prior(None).expect(model).log_likelihood
        self.converged = converged
        self.reason = reason
        self.n_observations = n_observations
        self._source = source
        self._is_free = is_free
        self._soundness = soundness
        self._unidentified = unidentified

    @property
    def fitted_data(self) -> Sequences:
        """As the model's kernels read it, for the rest of the library. It is not public API."""
        return self._source.sequences()

    @cached_property
    def n_parameters(self) -> int:
        """Those that were estimated, with a free initial law's among them."""
        return len(uncertainty.moves(self.model, self._is_free))

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_observations) * self.n_parameters - 2 * self.log_likelihood

    @cached_property
    def _ranges(self) -> Ranges:
        return TableRanges(self.model)

    @cached_property
    def _spread(self) -> Spread:
        model = self.model
        source = self._source
        table = self.model.core.table().ravel()
        units, inverse_steps = source.error_scales(model)

        def gradient_after(change: Floats) -> Floats:
            moved = with_table(model, table + change)
            return moved.core.table_gradient(source.expect(moved)).ravel()

        def information_in(basis: Floats) -> Floats:
            if (direct := source.information(model, expected, basis)) is not None:
                return direct
            sizes = (basis * inverse_steps.reshape(-1, 1)).max(axis=0, initial=0)
            steps = np.where(sizes > 0, 1 / np.maximum(sizes, 2), uncertainty.CURVATURE_STEP)
            return uncertainty.curvature(lambda shift: gradient_after(basis @ shift) @ basis, len(sizes), steps)

        expected = source.expect(model)
        is_free = self._is_free.copy()
        # An entry of the initial law that is held up by its floor is on a boundary.
        initial_part(is_free)[:] &= expected.first_states > 0.99 * model.core.initial * expected.first_states.sum()
        is_free.flat[self._unidentified.separated] = False
        visits = model.core.visits(expected)
        inside = uncertainty.table_spread(model, is_free, visits, information_in, units)
        errors = np.maximum(inside.errors, uncertainty.boundary_errors(model, is_free, visits, inside, gradient_after))
        errors[self._unidentified.slots] = np.inf
        errors[-model.n_states :][initial_part(self._is_free & ~is_free)] = 1 / (visits[-1] + 1)
        return inside._replace(errors=errors)

    def _spread_with_edges(self) -> Spread:
        """Only `derive` needs those, and a large alphabet has very many."""
        return uncertainty.with_held_moves(self._spread, self.model, self._is_free)

    def standard_errors(self) -> Floats:
        """From the observed information, in the order of `model.parameters`.

        Zero for a fixed parameter, and infinite for one that the data does not identify. A probability or rate
        estimated as zero gets the rise that would cost one nat, which is at least what one event would make.
        """
        return self._spread.errors[self._ranges.slots]

    def covariance(self) -> Floats:
        """(r, r): of `model.parameters`, with the squares of `standard_errors` on its diagonal.

        A parameter that is fixed or on a boundary is uncorrelated with the others. One that the data does not identify
        has NaN beside its infinite variance.
        """
        errors = self.standard_errors()
        root = self._spread.root[self._ranges.slots]
        covariance = root @ root.T
        covariance[np.isinf(errors)] = covariance[:, np.isinf(errors)] = np.nan
        np.fill_diagonal(covariance, errors**2)
        return covariance

    def _intervals(self, level: float = 0.95) -> Estimate:
        quantile = normal_quantile(level)
        lower, upper = self._ranges.limits(self._spread, quantile)
        return Estimate(self.model.parameters, self.standard_errors(), lower, upper)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each of `model.parameters`: its estimate, std_error, and the lower and upper ends of its interval.

        An interval stays inside the parameter's range. The index has the names of states, columns, inputs and symbols.
        """
        index = import_pandas().Index(self.model.parameter_labels, name="parameter")
        return self._intervals(level).to_frame().set_axis(index)

    def derive(self, function: Callable[[HMM], ArrayLike], level: float = 0.95) -> Estimate:
        """The estimate, std_error, lower and upper of `function(model)`, which is a number or an array of them.

        The function must be smooth in the parameters. It is called about twice for each parameter, and twice for each
        number that it returns. The ends of an interval are its values at valid models, so they stay inside its range.
        """
        if not callable(function):
            raise TypeError(f"function must be such as `lambda model: model.transition`, not {function!r:.60}")
        return derived(function, self._ranges, self._spread_with_edges(), normal_quantile(level))

    def pseudo_residuals(self, rng: Seed = None) -> Floats:
        """Of the data that was fitted; see `HMM.pseudo_residuals`.

        With `rng`, a seed or a generator, a count, a symbol or an inflated zero takes a random place in its step, and
        not the middle. Only then are its residuals standard normal under a right model.
        """
        if rng is None:
            return self._source.pseudo_residuals(self.model)
        return pseudo_residuals(self.model.core, self.fitted_data, 0, rng)

    def _report(self) -> Report:
        model = self.model
        notes = [
            f"{type(model.emission).__name__} HMM, {model.n_states} states, {self.n_observations:,} observations",
            f"log-likelihood {self.log_likelihood:.4f}   AIC {self.aic:.4f}   BIC {self.bic:.4f}",
            f"{'converged' if self.converged else 'not converged'}: {self.reason}",
            described_start(model.core),
        ]
        if self._source.prior is not None:
            notes.append(f"prior: {self._source.prior.count:g} observation(s) for each state")
        rows = [[name, f"{value:.7g}"] for name, value in zip(model.parameter_labels, model.parameters, strict=True)]
        return Report(notes, ["parameter", "estimate"], rows)

    def _full_report(self) -> Report:
        notes, heading, rows = self._report()
        try:
            _, *columns = self._intervals()
        except ValueError as refusal:
            return Report([*notes, f"no standard errors: {refusal}"], heading, rows)
        for row, error, lower, upper in zip(rows, *columns, strict=True):
            row += [f"{error:.4g}", *(rounded(end, error) for end in (lower, upper))]
        return Report(notes, [*heading, "std. error", "lower 95%", "upper 95%"], rows)

    def summary(self) -> str:
        """The fit and a table of its parameters, as text."""
        return self._full_report().text()

    def _repr_html_(self) -> str:
        """Errors can take two passes over the data for each parameter, and a notebook should not wait long."""
        n_parameters = len(self.model.parameters)
        work = n_parameters * (self.n_observations * self.model.core.chain.n_states + 10_000)
        if "_spread" in vars(self) or work < _QUICK_WORK:
            return self._full_report().html()
        report = self._report()
        return report._replace(notes=[*report.notes, "to_frame() has the standard errors and intervals"]).html()

    def __repr__(self) -> str:
        return (
            f"FitResult({self.model.n_states} states, log_likelihood={self.log_likelihood:.10g}, "
            f"converged={self.converged}: {self.reason})"
        )
