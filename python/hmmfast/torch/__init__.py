"""A trellis on PyTorch's tensors, with autograd."""

from hmmfast.torch.functions import log_partition, viterbi

__all__ = ["log_partition", "viterbi"]
