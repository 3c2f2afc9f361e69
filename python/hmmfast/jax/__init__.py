"""A trellis on JAX's arrays, under jit, grad and vmap."""

from hmmfast.jax.functions import log_partition, viterbi

__all__ = ["log_partition", "viterbi"]
