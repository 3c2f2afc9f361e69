"""Each observation's quantile in its one-step forecast, as a normal deviate."""

from typing import TYPE_CHECKING

import numpy as np

from hmmfast._checks import Floats, batches
from hmmfast._sequences import Sequences

if TYPE_CHECKING:
    from hmmfast.model import HMM


def _log_mixture(log_terms: Floats) -> Floats:
    """Over the first axis. SciPy's logsumexp takes several times as long."""
    top = np.maximum(log_terms.max(axis=0), np.finfo(np.float64).min)
    return np.log(np.exp(log_terms - top).sum(axis=0)) + top


def pseudo_residuals(model: "HMM", data: Sequences, workers: int | None) -> Floats:
    from scipy.special import ndtri_exp

    emission, n_columns = model.emission, model._kernel.n_columns
    mantissas, exponents = model._wide_filter(data, workers)[1][1::2]
    residuals = np.empty((len(mantissas), model._n_columns))
    for rows in batches(max(len(mantissas), 1), 16 * model.n_states * n_columns):
        values = data.values[rows].reshape(-1, 1, n_columns).astype(np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = (np.log(mantissas[rows]) + np.log(2) * exponents[rows])[:, :, None]
            tails = emission._log_tails(values if emission._tails_see_gaps else np.nan_to_num(values))
            below, above = (_log_mixture((weights + tail).swapaxes(0, 1).copy()) for tail in tails)
        # The smaller tail is the accurate one.
        deviates = np.where(below < above, 1, -1) * ndtri_exp(np.minimum(below, above))
        residuals[rows] = np.where(np.isnan(values[:, 0, : model._n_columns]), np.nan, deviates)
    return residuals[:, 0] if emission._n_lags else residuals.reshape(data.values.shape)
