"""A field's values as one node of PyTorch's graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hmmcore.base.types import Floats
from hmmcore.trellis.crf import Field
from hmmcore.trellis.levels import extremes

Weights = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
"""Scores, transition, initial and final."""

_CPU = torch.device("cpu")


def array_of(tensor: Tensor) -> NDArray[Any]:
    """A view, unless it lies on another device or NumPy lacks its type."""
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)


def tensor_of(array: NDArray[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """NumPy converts a small array several times as fast as PyTorch does."""
    tensor = torch.from_numpy(array.astype(np.float64 if dtype is torch.float64 else np.float32, copy=False))
    return tensor if tensor.dtype is dtype and device == _CPU else tensor.to(device, dtype)


def is_transformed() -> bool:
    """Whether tensors may carry more than their numbers, as under torch.func or forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


class Evaluation(NamedTuple):
    """A field over views of some tensors, and what is to be made of its values."""

    field: Field
    check: Callable[[Floats], object]
    """Is given the values first, and may raise."""
    in_plain_operations: Callable[..., Tensor]
    """The same values, from the tensors."""
    dtype: torch.dtype
    factor: float = 1.0
    """Of each value."""
    is_summed: bool = False
    is_time_major: bool = False

    def result(self, weights: Weights) -> Tensor:
        if torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in weights):
            return _Values.apply(self, *weights)  # type: ignore[no-untyped-call]
        return self.shown(self.field.values(), weights[0].device)

    def shown(self, values: Floats, device: torch.device) -> Tensor:
        self.check(values)
        return tensor_of(np.asarray(self.reduced(values)), self.dtype, device)

    def reduced(self, values: Any) -> Any:
        return (values.sum() if self.is_summed else values) * self.factor


class _Values(torch.autograd.Function):
    """The forward pass smooths, since a sum or a mean of the values then needs no second recursion."""

    @staticmethod
    def forward(context: Any, evaluation: Evaluation, *weights: Any) -> Tensor:
        values, context.posterior, context.counts = evaluation.field.expectations()
        context.evaluation = evaluation
        context.is_possible = values > -np.inf
        context.forms = [None if part is None else (part.dtype, part.device) for part in weights]
        context.save_for_backward(*weights)
        return evaluation.shown(values, weights[0].device)

    @staticmethod
    def backward(context: Any, on_values: Tensor) -> tuple[Tensor | None, ...]:
        evaluation: Evaluation = context.evaluation
        is_wanted = context.needs_input_grad[1:]
        if torch.is_grad_enabled() or is_transformed() or torch._C._functorch.is_legacy_batchedtensor(on_values):
            return None, *_plain_gradients(evaluation, context.saved_tensors, is_wanted, on_values)
        given: Any = on_values.item() if evaluation.is_summed else array_of(on_values).astype(np.float64)
        shares = np.where(context.is_possible, given * evaluation.factor, 0)
        least, largest = (given, given) if evaluation.is_summed else extremes(given)
        kept = None
        if least == largest:
            kept = context.posterior, context.counts * (least * evaluation.factor)
        else:
            _ = context.saved_tensors  # which raises if the scores have been overwritten since
        scores = evaluation.field.lattice.batch.values
        assert isinstance(scores, np.ndarray)
        on_scores = np.empty(scores.swapaxes(0, 1).shape if evaluation.is_time_major else scores.shape, scores.dtype)
        batch_major = on_scores.swapaxes(0, 1) if evaluation.is_time_major else on_scores
        on_weights = evaluation.field.gradients(shares, batch_major, kept)
        arrays = on_scores, on_weights[:-2], on_weights[-2], on_weights[-1]
        return None, *(
            tensor_of(array, *form) if wanted else None
            for array, form, wanted in zip(arrays, context.forms, is_wanted, strict=True)
        )


def _plain_gradients(
    evaluation: Evaluation, weights: Weights, is_wanted: tuple[bool, ...], on_values: Tensor
) -> list[Tensor | None]:
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views part the arguments, in case one tensor is given twice, or one was computed from another.
        views = [None if part is None else part.view_as(part) for part in weights]
        values = evaluation.reduced(evaluation.in_plain_operations(*views))
    wanted = [view for view, flag in zip(views, is_wanted, strict=True) if flag and view is not None]
    found = iter(torch.autograd.grad(values, wanted, on_values, create_graph=keeps_graph, materialize_grads=True))
    return [next(found) if flag else None for flag in is_wanted]
