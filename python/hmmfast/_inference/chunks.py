"""The filter, a chunk at a time, where the chain has inputs.

The step out of a row needs the next row. So a stream's state stops short of its last row, which is filtered for the
time being, and for good when the next one comes. The result then does not depend on where the chunks end.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmfast._data.sequences import Sequences
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats


def resumed(
    model: ModelParts, rows: NDArray[Any], state: Floats, opens: bool, n_ahead: int, *results: Floats
) -> tuple[Floats, float]:
    """As hmmcore.filter.resume, for any family but an autoregression with gaps."""
    kernel, values = model.densities.readable(Sequences(rows))
    return filtering.resume(model.chain, kernel, values, state, *results, afresh=opens, n_ahead=n_ahead)


def resumed_after_held(
    model: ModelParts, held: Floats, rows: NDArray[Any], state: Floats, n_before: int, *results: Floats
) -> tuple[Floats, float]:
    """The state short of the last of `rows`, and their log-likelihood. `state` is short of `held`, the row before."""
    if len(rows) == 0:
        return state, 0.0
    if n_before > 0:
        state = resumed(model, np.stack([held, rows[0]]), state, n_before == 1, 1)[0]
    state, log_likelihood = resumed(model, rows, state, n_before == 0, 1, *results)
    if log_likelihood > -np.inf:
        last_results = (result[-1:] for result in results)
        log_likelihood += resumed(model, rows[-1:], state, n_before + len(rows) == 1, 0, *last_results)[1]
    return state, log_likelihood
