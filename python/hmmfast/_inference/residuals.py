"""Each observation's quantile in its one-step forecast, as a normal deviate."""

import numpy as np

from hmmfast._data.inputs import Observed
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.gaps.bridge import Bridge
from hmmfast._inference.wide_laws import WideLaws
from hmmfast._util.checks import Floats, Seed, batches, random_generator
from hmmfast.emissions.family import Family
from hmmfast.emissions.gaussian import Gaussian, normal_tails
from hmmfast.emissions.multivariate import MultivariateGaussian


def _log_mixture(log_terms: Floats) -> Floats:
    """Over the first axis. SciPy's logsumexp takes several times as long."""
    top = np.maximum(log_terms.max(axis=0), np.finfo(np.float64).min)
    return np.log(np.exp(log_terms - top).sum(axis=0)) + top


def _deviates(weights: Floats, tails: tuple[Floats, Floats]) -> Floats:
    """(T, D), from the (T, K, 1) log-weights of a mixture's parts and their (T, K, D) log-tails."""
    from scipy.special import ndtri_exp

    below, above = (_log_mixture((weights + tail).swapaxes(0, 1).copy()) for tail in tails)
    # The smaller tail is the accurate one.
    return np.where(below < above, 1, -1) * ndtri_exp(np.minimum(below, above))


def _fill_gap_steps(bridge: Bridge, laws: WideLaws, residuals: Floats) -> None:
    """There the forecast is a mixture over the branches of the mixture filter."""
    past = bridge.past
    for first, end in bridge.pages(len(bridge.series)):
        page = bridge.part(first, end, past)
        forecasts, stop = page.filter().forecasts()
        past = page.after(stop)
        steps = first + page.steps
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            states = laws.log_predicted(steps)
            weights = np.tile(states, forecasts.means.shape[1] // bridge.n_states) + forecasts.log_shares
            deviates = (bridge.series[steps, None] - forecasts.means) / np.sqrt(forecasts.variances)
            residuals[steps] = _deviates(weights[:, :, None], normal_tails(deviates[:, :, None]))


def readable_by(part: Family, rows: Floats) -> Floats:
    """Its columns of the kernel's rows, as its `log_tails` takes them."""
    return (rows if part.tails_see_gaps else np.nan_to_num(rows))[:, None]


def _tails(part: Family, values: Floats, laws: Floats, rng: "np.random.Generator | None") -> tuple[Floats, Floats]:
    """With `rng`, a random share of the observation's own probability counts as below it, in place of half."""
    if rng is None:
        return part.forecast_tails(values, laws)
    under, over = (part.forecast_tails(part.beside(values, side), laws) for side in (-1, 1))
    shares = rng.random((len(values), 1, under[0].shape[2]))
    below, above = (
        np.logaddexp(low + np.log1p(-shares), high + np.log(shares)) for low, high in zip(under, over, strict=True)
    )
    return below, above


def _of_normal_states(model: Core, data: Sequences, workers: int) -> Floats | None:
    """By a kernel, for constant normal laws. None for others, or if some observation is too far out for it."""
    family = model.family
    if not isinstance(family, Gaussian | MultivariateGaussian) or family.has_linear:
        return None
    from hmmcore.residuals import normal_residuals

    means, variances = (np.ascontiguousarray(own).reshape(model.n_states, -1) for own in family.moments())
    values = np.asarray(data.values, np.float64).reshape(-1, model.row_width)[:, : means.shape[1]]
    residuals, predicted = np.empty(values.shape), model.filter(data, workers).predicted
    normal_residuals(predicted, values, means, variances**-0.5, residuals, workers)
    return residuals if np.array_equal(np.isnan(residuals), np.isnan(values)) else None


def _of_any_states(model: Core, data: Sequences, workers: int, seed: Seed) -> Floats:
    # A stream of its own, since the same seed may have drawn the data.
    rng = None if seed is None else np.random.default_rng(random_generator(seed).integers(2**63))
    n_columns = model.kernel.n_columns
    observed = [at for at, source in enumerate(model.reader.sources) if isinstance(source, Observed) and not source.lag]
    laws = model.wide_filter(data, workers)[1]
    residuals = np.empty((len(data.values), model.reader.n_columns))
    for rows in batches(max(len(data.values), 1), 16 * model.chain.n_states * n_columns):
        values = data.values[rows].reshape(-1, model.row_width)[:, :n_columns].astype(np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = laws.log_predicted(rows)
            deviates = [
                _deviates(weights[:, :, None], _tails(part, readable_by(part, values[:, own]), np.exp(weights), rng))
                for part, own in model.family.parts()
            ]
        residuals[rows] = np.where(np.isnan(values[:, observed]), np.nan, np.hstack(deviates))
    if model.has_gaps(data):
        _fill_gap_steps(Bridge.of(model, data), laws, residuals)
    return residuals


def pseudo_residuals(model: Core, data: Sequences, workers: int, seed: Seed = None) -> Floats:
    """With a seed, counts, symbols and exact zeros take a random place in their step: Dunn and Smyth's residuals."""
    residuals = _of_normal_states(model, data, workers) if seed is None else None
    if residuals is None:
        residuals = _of_any_states(model, data, workers, seed)
    if model.reader.inputs.n_columns:
        return data.as_given(residuals[:, 0] if residuals.shape[1] == 1 else residuals)
    return data.as_given(residuals.reshape(data.values.shape))
