"""Inference and fitting on Dask, with the answers of one machine.

`data` is a Bag of sequences, or one long Array of shape (T,) or (T, D) that is chunked in time.
"""

try:
    import dask.task_spec  # noqa: F401
except ImportError:
    raise ImportError(
        'hmmfast.distributed needs Dask: in the source folder of hmmfast, run pip install ".[distributed]"'
    ) from None

from hmmfast.distributed._fit import fit
from hmmfast.distributed._inference import log_likelihood, viterbi

__all__ = ["fit", "log_likelihood", "viterbi"]
