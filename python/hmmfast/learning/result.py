"""A fitted model, and how far to trust it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hmmcore import smoother
from hmmcore.emissions.labelled import Labelled
from hmmfast._checks import Floats
from hmmfast._sequences import Sequences
from hmmfast.learning import uncertainty
from hmmfast.learning.em import Mask
from hmmfast.model import HMM, Expectations
from hmmfast.results import total_of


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
        Why it stopped.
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
        data: Sequences,
        labels: Floats | None,
        is_free: Mask,
        n_observations: int,
        soundness: Soundness = SOUND,
    ) -> None:
        self.model, self.history, self.log_likelihood = model, np.array(history), history[-1]
        self.converged, self.reason, self.n_observations = converged, reason, n_observations
        self._data, self._labels, self._is_free, self._soundness = data, labels, is_free, soundness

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

    def _expect(self, model: HMM) -> Expectations:
        if self._labels is None:
            return model._expect(self._data, None)
        values = np.column_stack([self._data.values, self._labels])
        log_probs, *counts = smoother.expect(model._chain, Labelled(model._kernel), values, self._data.offsets, 0)
        return Expectations(total_of(log_probs), *counts)

    @cached_property
    def _standard_errors(self) -> Floats:
        model, raw = self.model, self.model._raw().ravel()

        def information_in(basis: Floats) -> Floats:
            def gradient_at(shift: Floats) -> Floats:
                moved = model._with_raw(raw + basis @ shift)
                return moved._raw_gradient(self._expect(moved)).ravel() @ basis

            return uncertainty.curvature(gradient_at, basis.shape[1])

        return self._errors_given(information_in)

    def _errors_given(self, information_in: Callable[[Floats], Floats], units: Floats | None = None) -> Floats:
        model, expected, is_free = self.model, self._expect(self.model), self._is_free.copy()
        # An entry of the initial law that is held up by its floor is on a boundary.
        is_free[-1] &= expected.first_states > 0.99 * model.initial * expected.first_states.sum()
        visits = expected.visits(model)
        errors = uncertainty.raw_errors(model, is_free, visits, information_in, units)
        errors = np.maximum(errors, uncertainty.boundary_errors(model, is_free, visits, model._raw_gradient(expected)))
        return errors.ravel()[model._parameters.slots]

    def standard_errors(self) -> Floats:
        """From the observed information, in the order of `model.parameters`.

        Zero for a fixed parameter, and infinite for one that the data does not identify. A probability or rate
        estimated as zero gets the rise that would cost one nat, which is at least what one event would make.
        """
        return self._standard_errors.copy()

    def pseudo_residuals(self) -> Floats:
        """Of the data that was fitted; see `HMM.pseudo_residuals`."""
        values = self._data.values[:, 0] if self.model.emission._n_lags else self._data.values
        return self.model.pseudo_residuals(values, np.diff(self._data.bounds))

    def summary(self) -> str:
        """The fit and a table of its parameters, as text."""
        model, names = self.model, self.model.parameter_names
        width = max(map(len, ["parameter", *names]))
        start = (
            "stationary" if model._is_stationary else np.array2string(model.initial, precision=3, suppress_small=True)
        )
        try:
            errors, notes = [f"{error:.4g}" for error in self._standard_errors], []
        except ValueError as refusal:
            errors, notes = ["-"] * len(names), [f"no standard errors: {refusal}"]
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
