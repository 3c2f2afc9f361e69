"""A trellis on PyTorch's tensors, with autograd."""

try:
    import torch  # noqa: F401
except ImportError:
    raise ImportError('this needs PyTorch: in the source folder of hmmfast, run pip install ".[torch]"') from None

from hmmfast.torch.functions import log_partition, viterbi

__all__ = ["log_partition", "viterbi"]
