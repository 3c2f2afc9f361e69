"""Pictures of results, on matplotlib. Long data is reduced to its extremes, and drawn again on each zoom."""

try:
    import matplotlib  # noqa: F401
except ImportError:
    raise ImportError('plots need matplotlib: in the source folder of hmmfast, run pip install ".[plot]"') from None

from hmmfast.plot._densities import densities
from hmmfast.plot._posterior import posterior
from hmmfast.plot._residuals import residuals
from hmmfast.plot._series import series
from hmmfast.plot._trace import trace
from hmmfast.plot._transitions import transitions

__all__ = ["densities", "posterior", "residuals", "series", "trace", "transitions"]
