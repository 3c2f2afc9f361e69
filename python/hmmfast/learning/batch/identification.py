"""Which coefficients of a fit's inputs the data leaves open.

Inputs may be *collinear*: over all of the data, or over the steps of one state. Or they may *separate* an outcome, so
that it is sure on one side of a line; the likelihood then rises for ever with the coefficients, and the fit stops where
it has nothing left to gain.
"""

from typing import NamedTuple

import numpy as np

from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.covariances import matrices_of
from hmmfast.linear import Predictor, count_rows
from hmmfast.model import HMM

_COLLINEAR = 1e-10  # of the inputs' variance
_SEPARATED = 1e-3  # the information in a predictor that the data cannot place to within 30
_INVOLVED = 1e-3  # of a direction's largest entry
_MOST_NAMED = 6


class Unidentified(NamedTuple):
    """Slots of the parameter table."""

    collinear: Integers
    separated: Integers
    reasons: tuple[str, ...] = ()

    @property
    def slots(self) -> Integers:
        return np.append(self.collinear, self.separated)


ALL_IDENTIFIED = Unidentified(np.empty(0, np.int64), np.empty(0, np.int64))


class _Inputs:
    """Of one predictor, over a sample. Its coordinates are the level at their mean, and slopes for each deviation."""

    def __init__(self, values: Floats) -> None:
        values = values[np.isfinite(values).all(axis=1)]
        self.means = values.sum(axis=0) / max(len(values), 1)
        centred = values - self.means
        covariance = centred.T @ centred / max(len(values), 1)
        deviations = np.sqrt(covariance.diagonal())
        is_constant = deviations <= 1e-13 * np.abs(self.means)
        self.units = np.where(is_constant, np.where(self.means == 0, 1, np.abs(self.means)), deviations)
        moments = np.eye(1 + len(self.means))
        moments[1:, 1:] = covariance / self.units / self.units[:, None]
        variances, axes = np.linalg.eigh(moments)
        is_flat = variances < _COLLINEAR
        self.flat = axes[:, is_flat]
        """Directions that move the predictor at no step."""
        self.axes = axes[:, ~is_flat] / np.sqrt(variances[~is_flat])
        """The others, each of which moves it by one in the mean square."""

    def moments_in(self, design: Floats) -> Floats:
        """One state's, along the axes, from its rows of the design."""
        size = len(self.means)
        centre = np.append(1, (design[1 : 1 + size] - self.means) / self.units)
        moments = np.outer(centre, centre)
        moments[1:, 1:] += matrices_of(design[1 + size :]) / self.units / self.units[:, None]
        return self.axes.T @ moments @ self.axes

    def involved(self, directions: Floats) -> Mask:
        """Whether these move the intercept, and each slope."""
        moves = np.abs(np.vstack([directions[0] - (self.means / self.units) @ directions[1:], directions[1:]]))
        return (moves > _INVOLVED * np.abs(directions).max(axis=0, initial=0)).any(axis=1)


def _open_coefficients(predictor: Predictor, inputs: _Inputs, design: Floats, visits: float) -> tuple[Mask, Mask]:
    """Of one state: those that are collinear, and those that are separated."""
    shares, directions = np.linalg.eigh(inputs.moments_in(design))
    directions = inputs.axes @ directions
    if predictor.has_link:
        return inputs.involved(inputs.flat), inputs.involved(directions[:, shares * design[0] * visits < _SEPARATED])
    collinear = inputs.involved(np.hstack([inputs.flat, directions[:, shares < _COLLINEAR]]))
    return collinear, np.zeros_like(collinear)


def unidentified_in(model: HMM, sample: Floats, visits: Floats, is_free: Mask) -> Unidentified:
    """For a fitted model, whose table has its design. `sample` is some rows of its data."""
    core = model.core
    predictors = core.predictors()
    if not predictors or len(sample) == 0:
        return ALL_IDENTIFIED
    table = core.table()
    exposures = core.exposures(visits)
    observed = sample[~np.isnan(core.reader.inputs.present(sample)).all(axis=1)]
    inputs = {own.column: own for own in predictors}
    moments = {
        column: _Inputs((observed if column < core.kernel.n_columns else sample)[:, own.inputs])
        for column, own in inputs.items()
    }
    is_open = np.zeros((2, *table.shape), bool)
    for predictor in predictors:
        for state in range(core.n_states):
            design = table[predictor.information_row : predictor.row + count_rows(predictor.n_inputs), state]
            if design[0] > 0:
                found = _open_coefficients(
                    predictor, moments[predictor.column], design, exposures[predictor.row, state]
                )
                is_open[:, predictor.row : predictor.information_row, state] = found

    names = np.array(model.parameter_labels)
    slots = []
    reasons = []
    causes = "the inputs are collinear", "an outcome is ruled out wherever some inputs hold (perfect separation)"
    for is_own, cause in zip(is_open & is_free, causes, strict=True):
        # A coefficient that states share is identified by any one of them.
        is_named = np.concatenate([is_own.ravel()[group.slots].all(axis=1) for group in core.parameters.groups])
        copies = [copies for group in core.parameters.groups for copies in group.slots]
        slots.append(np.concatenate([ALL_IDENTIFIED.collinear, *(copies[at] for at in np.flatnonzero(is_named))]))
        if is_named.any():
            more = f" and {is_named.sum() - _MOST_NAMED} more" if is_named.sum() > _MOST_NAMED else ""
            reasons.append(f"not identified are {', '.join(names[is_named][:_MOST_NAMED])}{more}, since {cause}")
    return Unidentified(slots[0], slots[1], tuple(reasons))
