"""pytorch-crf's `CRF`. Its two public methods go straight to the kernels, unless a private one is overridden.

Where one is, or a mask has holes, the host's own public method runs, and reaches the private ones that are here.
"""

from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hmmcore.base.types import Floats
from hmmcore.trellis.batch import Batch
from hmmcore.trellis.crf import Field
from hmmcore.trellis.crf_terms import joined_paths, offsets_of_mask, reversed_lists
from hmmcore.trellis.graph import Graph
from hmmcore.trellis.lattice import Lattice
from hmmcore.trellis.levels import extremes
from hmmfast.accel._arrays import WORKERS
from hmmfast.accel._patches import Declined, Patches, original_of, require
from hmmfast.torch import plain
from hmmfast.torch.autograd import Evaluation, Weights, array_of, is_transformed

_OLDEST_TORCH = "2.3"  # PyTorch's version compares as a version does
_PLAIN_TYPES = Tensor, torch.nn.Parameter
_WEIGHT_TYPES = torch.float32, torch.float64
_SCORE_TYPES = *_WEIGHT_TYPES, torch.float16, torch.bfloat16
_MASK_TYPES = torch.bool, torch.uint8
_TAG_TYPES = torch.int64, torch.int32


def patch(patches: Patches, module: ModuleType) -> None:
    if torch.__version__ < _OLDEST_TORCH:
        patches.skipped["torchcrf"] = f"hmmfast.accel leaves torchcrf alone under a PyTorch older than {_OLDEST_TORCH}"
        return
    for function in (forward, decode, _compute_score, _compute_normalizer, _viterbi_decode):
        patches.accelerate(module.CRF, function.__name__, function, torch.compiler.is_compiling)


def _is_plain(tensor: Any, dtypes: tuple[torch.dtype, ...], shape: tuple[int, ...]) -> bool:
    return type(tensor) in _PLAIN_TYPES and tensor.dtype in dtypes and tensor.is_cpu and tensor.shape == shape


def _require_stock(crf: Any, *hooks: str) -> None:
    for name in hooks:
        function = original_of(getattr(getattr(crf, name), "__func__", None))
        require(isinstance(function, FunctionType) and function.__globals__.get("__name__") == "torchcrf")


def _weights_of(crf: Any, emissions: Any, mask: Any) -> Weights:
    """Where the host's operations are being recorded, or it would refuse the arguments, the call is its own."""
    require(not (torch.compiler.is_compiling() or torch._C._is_tracing() or is_transformed()))
    require(isinstance(emissions, Tensor) and emissions.layout is torch.strided and emissions.numel() > 0)
    n = crf.num_tags
    steps = emissions.shape[:2]
    transition, initial, final = crf.transitions, crf.start_transitions, crf.end_transitions
    require(
        _is_plain(emissions, _SCORE_TYPES, (*steps, n))
        and len(steps) == 2
        and _is_plain(transition, _WEIGHT_TYPES, (n, n))
        and _is_plain(initial, (transition.dtype,), (n,))
        and _is_plain(final, (transition.dtype,), (n,))
        and (mask is None or _is_plain(mask, _MASK_TYPES, steps))
    )
    return emissions, transition, initial, final


def _batch_major(tensor: Tensor, is_time_major: bool) -> Any:
    array = array_of(tensor)
    return array.swapaxes(0, 1) if is_time_major else array


def _batch_of(emissions: Tensor, mask: Tensor | None, is_time_major: bool) -> Batch:
    scores = _batch_major(emissions, is_time_major)
    if mask is None:
        offsets = np.arange(0, scores.shape[0] * scores.shape[1] + 1, scores.shape[1], dtype=np.int64)
    else:
        flags = _batch_major(mask, is_time_major).view(np.uint8)
        found = offsets_of_mask(flags)
        if found is None or np.count_nonzero(flags[:, 0]) < len(flags):
            raise Declined
        offsets = found
    return Batch(scores.astype(np.float32) if scores.itemsize == 2 else scores, offsets, scores.shape[2])


def _graph_of(transition: Any, initial: Any, final: Any) -> Graph:
    try:
        return Graph.dense(transition, initial, final, None)
    except ValueError:  # for NaN or +inf
        raise Declined from None


def _check_finite(values: Floats) -> None:
    least, largest = extremes(values)
    require(-np.inf < least <= largest < np.inf)


def _evaluated(weights: Weights, batch: Batch, tags: Tensor | None, is_time_major: bool, reduction: str) -> Tensor:
    """The log-likelihoods; or without `tags`, log Z."""
    emissions, transition, *_ = weights
    states = None
    if tags is not None:
        paths = _batch_major(tags, is_time_major).astype(np.int64, copy=False)
        states = joined_paths(paths, batch.bounds, batch.n_columns)
        require(states is not None)
    arrays: Any = weights[1:]
    field = Field(_graph_of(*map(array_of, arrays)), batch, states)
    dtype = torch.float64 if emissions.dtype is torch.float64 else transition.dtype
    in_plain_operations = partial(_in_plain_operations, batch.bounds, tags, is_time_major, dtype)
    divisor = {"mean": len(batch.values), "token_mean": field.lattice.length}.get(reduction, 1)
    factor = 1.0 if tags is None else -1 / divisor
    is_summed = reduction != "none"
    return Evaluation(field, _check_finite, in_plain_operations, dtype, factor, is_summed, is_time_major).result(
        weights
    )


def _in_plain_operations(
    offsets: Any, tags: Tensor | None, is_time_major: bool, dtype: torch.dtype, *weights: Tensor
) -> Tensor:
    scores, transition, initial, final = (part.to(dtype) for part in weights)
    scores = scores.transpose(0, 1) if is_time_major else scores
    lengths = torch.from_numpy(np.diff(offsets))
    log_zs = plain.log_partitions(scores, transition, initial, final, lengths)
    if tags is None:
        return log_zs
    is_counted = torch.arange(scores.shape[1]) < lengths[:, None]
    paths = (tags.T if is_time_major else tags).long()
    return log_zs - plain.path_weights(scores, transition, initial, final, paths, is_counted)


def _best_tags(weights: Any, batch: Batch) -> list[list[int]]:
    """With time reversed, the lexicographically smallest path is the one that the host takes at a tie."""
    transition, initial, final = map(array_of, weights[1:])
    lattice = Lattice(_graph_of(transition.T, final, initial), batch, takes_missing=False)
    lattice.scores.reverse()
    states, log_probs = lattice.viterbi(WORKERS)
    _check_finite(log_probs)
    return reversed_lists(states, batch.bounds)


def forward(self: Any, emissions: Any, tags: Any, mask: Any = None, reduction: Any = "sum") -> Tensor:
    weights = _weights_of(self, emissions, mask)
    _require_stock(self, "_validate", "_compute_score", "_compute_normalizer")
    require(reduction in ("none", "sum", "mean", "token_mean") and _is_plain(tags, _TAG_TYPES, emissions.shape[:2]))
    batch = _batch_of(emissions, mask, not self.batch_first)
    return _evaluated(weights, batch, tags, not self.batch_first, reduction)


def decode(self: Any, emissions: Any, mask: Any = None) -> list[list[int]]:
    weights = _weights_of(self, emissions, mask)
    _require_stock(self, "_validate", "_viterbi_decode")
    return _best_tags(weights, _batch_of(emissions, mask, not self.batch_first))


def _compute_score(self: Any, emissions: Any, tags: Any, mask: Any) -> Tensor:
    weights: Any = _weights_of(self, emissions, mask)
    require(mask is not None and _is_plain(tags, _TAG_TYPES, mask.shape))
    require(mask[0].all() and mask.max() <= 1 and tags.min() >= -self.num_tags and tags.max() < self.num_tags)
    _, transition, initial, final = weights
    scores = emissions.transpose(0, 1)
    return plain.path_weights(scores, transition, initial, final, tags.T.long(), mask.T.bool()).to(transition.dtype)


def _compute_normalizer(self: Any, emissions: Any, mask: Any) -> Tensor:
    """The host passes over the holes of a mask, so the steps that are left are moved together."""
    weights = _weights_of(self, emissions, mask)
    require(mask is not None and mask[0].all())
    if offsets_of_mask(_batch_major(mask, True).view(np.uint8)) is None:
        mask, order = mask.bool().sort(dim=0, descending=True, stable=True)
        emissions = emissions.gather(0, order[:, :, None].expand_as(emissions))
    return _evaluated((emissions, *weights[1:]), _batch_of(emissions, mask, True), None, True, "none")


def _viterbi_decode(self: Any, emissions: Any, mask: Any) -> list[list[int]]:
    require(mask is not None)
    return _best_tags(_weights_of(self, emissions, mask), _batch_of(emissions, mask, True))
