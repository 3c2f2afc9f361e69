"""What `Family.log_tails` gives, from a frozen law of scipy.stats."""

from typing import Any

import numpy as np

from hmmfast._util.checks import Floats


def discrete_tails(law: Any, values: Floats, log_masses: Floats | None = None) -> tuple[Floats, Floats]:
    """`log_masses` replaces the law's own."""
    half = (law.logpmf(values) if log_masses is None else log_masses) - np.log(2)
    return np.logaddexp(law.logcdf(np.ceil(values) - 1), half), np.logaddexp(law.logsf(np.floor(values)), half)


def continuous_tails(law: Any, values: Floats) -> tuple[Floats, Floats]:
    """A tail that underflows is taken to fall off exponentially, so that an outlier's residual stays finite."""
    below, above = law.logcdf(values), law.logsf(values)
    lower, upper = law.support()
    is_inside = (lower < values) & (values < upper)
    if not (is_inside & np.isneginf(below + above)).any():
        return below, above
    inwards = law.median() - values
    steps = 1e-3 * np.copysign(np.minimum(np.abs(inwards), np.minimum(values - lower, upper - values)), inwards)
    densities = law.logpdf(values)
    tails = densities + np.log(np.abs(steps) / (law.logpdf(values + steps) - densities))
    is_known = is_inside & (tails < 0)
    return np.where(is_known & np.isneginf(below), tails, below), np.where(is_known & np.isneginf(above), tails, above)
