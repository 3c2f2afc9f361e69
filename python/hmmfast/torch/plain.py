"""A field's values in PyTorch's own operations, for derivatives beyond the first and for torch.func."""

import torch
from torch import Tensor


def log_partitions(
    scores: Tensor, transition: Tensor, initial: Tensor | None, final: Tensor | None, lengths: Tensor
) -> Tensor:
    """Of a (B, T, N) batch. Forbidden moves get a finite weight, since logsumexp has no gradient where all are -inf."""
    floor = torch.finfo(scores.dtype).min / 8
    is_inside = torch.arange(scores.shape[1], device=scores.device) < lengths[:, None]
    rows = torch.where(is_inside[:, :, None], scores, 0).clamp(min=floor)
    if rows.shape[1] == 0:
        return rows.sum((1, 2))
    moves = transition.clamp(min=floor)
    forward = rows[:, 0] if initial is None else rows[:, 0] + initial.clamp(min=floor)
    for t, row in enumerate(rows.unbind(1)[1:], 1):
        advanced = (forward[:, :, None] + moves).logsumexp(1) + row
        forward = torch.where(is_inside[:, t, None], advanced.clamp(min=floor), forward)
    log_zs = (forward if final is None else forward + final.clamp(min=floor)).logsumexp(1)
    return torch.where(lengths > 0, torch.where(log_zs < floor / 2, -torch.inf, log_zs), 0)


def path_weights(
    scores: Tensor, transition: Tensor, initial: Tensor, final: Tensor, paths: Tensor, is_counted: Tensor
) -> Tensor:
    """Of (B, T) paths. A step that is counted adds its score and the move into it; their number tells the last."""
    emitted = scores.gather(2, paths[:, :, None] % scores.shape[2])[:, :, 0]
    moves = torch.cat([initial[paths[:, :1]], transition[paths[:, :-1], paths[:, 1:]]], 1)
    last = paths.gather(1, is_counted.sum(1, keepdim=True) - 1)[:, 0]
    return torch.where(is_counted, emitted + moves, 0).sum(1) + final[last]
