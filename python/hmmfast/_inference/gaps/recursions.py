"""Each of hmmcore's recursions over whole sequences, for an autoregression with gaps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmmcore import filter as filtering
from hmmcore import smoother, tangent_results, viterbi
from hmmcore.base.types import Jacobian, LogProbs
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps.bridge import Bridge, marked, private_kernel, readable, slope_patches
from hmmfast._inference.gaps.decoding import decode
from hmmfast._inference.gaps.expectations import expect
from hmmfast._inference.gaps.smoothing import smoother_of
from hmmfast._inference.known import labelled
from hmmfast._inference.parts import ModelParts
from hmmfast._inference.wide_laws import WideLaws
from hmmfast._util.checks import Floats
from hmmfast.emissions.densities import Recursion


def forward(model: ModelParts, data: Sequences, workers: int, *results: Floats) -> LogProbs:
    kernel, values, _ = readable(model, data)
    return filtering.forward(model.chain, kernel, values, data.offsets, workers, *results)


def smooth(model: ModelParts, data: Sequences, workers: int, posterior: Floats) -> LogProbs:
    laws = WideLaws.empty(*posterior.shape)
    log_probs = forward(model, data, workers, *laws)
    if np.min(log_probs) > -np.inf:
        smoother_of(Bridge.of(model, data), laws).smooth(posterior)
    return log_probs


def tangent(model: ModelParts, data: Sequences, workers: int, jacobian: Jacobian, *results: Floats) -> LogProbs:
    bridge = Bridge.of(model, data)
    kernel, rows = labelled(model, private_kernel(model, slope_patches(bridge)), marked(data.values, bridge.steps))
    return tangent_results.tangent(model.chain, kernel, rows, data.offsets, workers, jacobian, *results)


ACROSS_GAPS: dict[Recursion, Callable[..., Any]] = {
    filtering.forward: forward,
    smoother.smooth: smooth,
    smoother.expect: expect,
    viterbi.viterbi: decode,
    tangent_results.tangent: tangent,
}
"""Each takes the model, its rows, the number of workers, and then whatever else the recursion does."""
