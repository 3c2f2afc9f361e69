"""A trellis on JAX's arrays, under jit, grad and vmap."""

try:
    import jax  # noqa: F401
except ImportError:
    raise ImportError('this needs JAX: in the source folder of hmmfast, run pip install ".[jax]"') from None

from hmmfast.jax.functions import log_partition, viterbi

__all__ = ["log_partition", "viterbi"]
