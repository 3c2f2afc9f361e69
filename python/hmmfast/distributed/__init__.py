"""Inference and fitting on Dask, with the answers of one machine.

`data` is a Bag of sequences, or one long Array of shape (T,) or (T, D) that is chunked in time. The `inputs`
of an Array have a row for each step: a Dask Array, anything that a model takes in memory, or a dict of such columns.
Those of a Bag are columns of its frames, or a Bag that is partitioned alike.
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
