"""A fitted model, and how far to trust it."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats
from hmmfast._util.table import initial_part
from hmmfast.learning import uncertainty
from hmmfast.learning.batch.identification import ALL_IDENTIFIED, Unidentified
from hmmfast.learning.batch.sources import Source
from hmmfast.model import HMM, with_table


class Soundness(NamedTuple):
    """What `select` needs to know of a fit's flaws."""

    n_flawed_states: int = 0
    unearned: float = 0.0
    """The nats of the log-likelihood that come from narrowness which the data cannot show."""


SOUND = Soundness()


class FitResult:
    """It keeps a reference to the data, for `standard_errors` and `pseudo_residuals`.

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
        The best log-likelihood after each pass over the data, in the last climb.
    n_observations : int
        The steps that are not wholly missing.
    """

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
        self.converged = converged
        self.reason = reason
        self.n_observations = n_observations
        self._source = source
        self._is_free = is_free
        self._soundness = soundness
        self._unidentified = unidentified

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
    def _standard_errors(self) -> Floats:
        model = self.model
        source = self._source
        table = self.model.core.table().ravel()
        units, inverse_steps = source.error_scales(model)

        def information_in(basis: Floats) -> Floats:
            def gradient_at(shift: Floats) -> Floats:
                moved = with_table(model, table + basis @ shift)
                return moved.core.table_gradient(source.expect(moved)).ravel() @ basis

            sizes = (basis * inverse_steps.reshape(-1, 1)).max(axis=0, initial=0)
            steps = np.where(sizes > 0, 1 / np.maximum(sizes, 2), uncertainty.CURVATURE_STEP)
            return uncertainty.curvature(gradient_at, len(sizes), steps)

        expected = source.expect(model)
        is_free = self._is_free.copy()
        # An entry of the initial law that is held up by its floor is on a boundary.
        initial_part(is_free)[:] &= expected.first_states > 0.99 * model.core.initial * expected.first_states.sum()
        is_free.flat[self._unidentified.separated] = False
        visits = model.core.visits(expected)
        inside = uncertainty.table_errors(model, is_free, visits, information_in, units)
        on_boundary = uncertainty.boundary_errors(model, is_free, visits, model.core.table_gradient(expected))
        errors = np.maximum(inside, on_boundary).ravel()
        errors[self._unidentified.slots] = np.inf
        return errors[model.core.parameters.slots]

    def standard_errors(self) -> Floats:
        """From the observed information, in the order of `model.parameters`.

        Zero for a fixed parameter, and infinite for one that the data does not identify. A probability or rate
        estimated as zero gets the rise that would cost one nat, which is at least what one event would make.
        """
        return self._standard_errors.copy()

    def pseudo_residuals(self) -> Floats:
        """Of the data that was fitted; see `HMM.pseudo_residuals`."""
        return self._source.pseudo_residuals(self.model)

    def summary(self) -> str:
        """The fit and a table of its parameters, as text."""
        model = self.model
        names = self.model.parameter_names
        width = max(map(len, ["parameter", *names]))
        start = "stationary" if model.core.is_stationary else "by its inputs"
        if not (model.core.is_stationary or model.core.has_opening):
            start = np.array2string(model.initial, precision=3, suppress_small=True)
        try:
            errors = [f"{error:.4g}" for error in self._standard_errors]
            notes = []
        except ValueError as refusal:
            errors = ["-"] * len(names)
            notes = [f"no standard errors: {refusal}"]
        rows = zip(names, model.parameters, errors, strict=True)
        return "\n".join(
            [
                f"{type(model.emission).__name__} HMM, {model.n_states} states, {self.n_observations:,} observations",
                f"log-likelihood {self.log_likelihood:.4f}   AIC {self.aic:.4f}   BIC {self.bic:.4f}",
                f"{'converged' if self.converged else 'not converged'}: {self.reason}",
                f"initial law: {start}",
                *notes,
                "",
                f"{'parameter':{width}} {'estimate':>14} {'std. error':>12}",
                *(f"{name:{width}} {value:14.7g} {error:>12}" for name, value, error in rows),
            ]
        )

    def __repr__(self) -> str:
        return (
            f"FitResult({self.model.n_states} states, log_likelihood={self.log_likelihood:.10g}, "
            f"converged={self.converged}: {self.reason})"
        )
