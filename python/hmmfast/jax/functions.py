"""log Z and the best paths of a padded batch of JAX's arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import bitcast_convert_type
from jax.typing import ArrayLike

from hmmcore.trellis.checks import indices
from hmmcore.trellis.crf import check_shapes
from hmmfast.jax import callbacks

Arguments = tuple[Array, Array, Array, Array, Array]
"""(B, T, N) scores, transition, initial and final, all of one type; and lengths."""

_WORD = jnp.uint32


def log_partition(
    scores: ArrayLike,
    transition: ArrayLike,
    initial: ArrayLike | None = None,
    final: ArrayLike | None = None,
    lengths: Any = None,
) -> Array:
    """(B,): the logarithm of the summed weight of all paths through each sequence. Its gradient is the posterior.

    Parameters
    ----------
    scores : (B, T, N)
        A log-weight for each state at each step. (T, N) is one sequence, and gives one number.
    transition : (N, N)
        `transition[i, j]` is the log-weight of a move from state i to state j. -inf forbids it.
    initial, final : (N,), optional
        The log-weights of beginning and of ending in each state.
    lengths : (B,) integers, optional
        The steps beyond these are padding, and are never read.

    Notes
    -----
    A sequence without a path gets -inf, and no gradient. One that meets NaN or +inf gets NaN. It has first
    derivatives, in reverse mode.
    """
    arguments, is_single = _batched(scores, transition, initial, final, lengths)
    log_zs = _compiled_log_partitions(*arguments)
    return log_zs[0] if is_single else log_zs


def viterbi(
    scores: ArrayLike,
    transition: ArrayLike,
    initial: ArrayLike | None = None,
    final: ArrayLike | None = None,
    lengths: Any = None,
) -> Array:
    """(B, T) int32: the best paths, with -1 in the padding and for a sequence without a path. See `log_partition`."""
    arguments, is_single = _batched(scores, transition, initial, final, lengths)
    paths = _best_paths(*jax.lax.stop_gradient(arguments))
    return paths[0] if is_single else paths


def _batched(scores: Any, transition: Any, initial: Any, final: Any, lengths: Any) -> tuple[Arguments, bool]:
    """Checked; and whether the scores were of one sequence and not of a batch."""
    given: Any = [None if part is None else jnp.asarray(part) for part in (scores, transition, initial, final, lengths)]
    shapes: Any = [None if part is None else part.shape for part in given]
    check_shapes(*shapes)
    scores, transition, initial, final, lengths = given
    dtype = jnp.result_type(jnp.float32, *(part for part in given[:4] if part is not None))
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"log-weights must be real numbers, not {dtype}")
    *leading, length, n = scores.shape
    if lengths is None:
        lengths = np.full(leading, length)
    elif not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise TypeError(f"lengths must hold whole numbers, not {lengths.dtype}")
    elif not isinstance(lengths, jax.core.Tracer):
        indices("lengths", np.ravel(lengths), length + 1, "a length")
    initial, final = (jnp.zeros(n, dtype) if part is None else part.astype(dtype) for part in (initial, final))
    batch = (scores if leading else scores[None]).astype(dtype)
    return (batch, transition.astype(dtype), initial, final, lengths.reshape(-1).astype(jnp.int32)), not leading


def _called(callback: Callable[..., Any], shapes: list[tuple[int, ...]], dtype: Any, *arguments: Array) -> Any:
    """Doubles travel as pairs of words. The callback's thread may not have 64 bits enabled, and would round them."""
    is_wide = dtype == jnp.float64
    results = tuple(
        jax.ShapeDtypeStruct((*shape, 2) if is_wide else shape, _WORD if is_wide else dtype) for shape in shapes
    )
    on_host = partial(callbacks.mapped, callback, arguments[0].ndim)
    sent = [bitcast_convert_type(part, _WORD) if part.dtype == jnp.float64 else part for part in arguments]
    found = jax.pure_callback(on_host, results, *sent, vmap_method="expand_dims")
    return [bitcast_convert_type(part, dtype) for part in found] if is_wide else found


@jax.jit
def _best_paths(scores: Array, *others: Array) -> Array:
    return _called(callbacks.best_paths, [scores.shape[:2]], jnp.int32, scores, *others)[0]


@jax.custom_vjp
def _log_partitions(scores: Array, transition: Array, initial: Array, final: Array, lengths: Array) -> Array:
    arguments = scores, transition, initial, final, lengths
    return _called(callbacks.log_partitions, [scores.shape[:1]], scores.dtype, *arguments)[0]


def _forward(*arguments: Array) -> tuple[Array, Any]:
    """It smooths, since a sum or a mean of the results then needs no second recursion."""
    scores = arguments[0]
    n = scores.shape[2]
    shapes = [scores.shape[:1], scores.shape, (n + 2, n)]
    log_zs, posterior, on_weights = _called(callbacks.with_gradients, shapes, scores.dtype, *arguments)
    return log_zs, (arguments, posterior, on_weights[:n])


def _backward(kept: Any, shares: Array) -> tuple[Array | None, ...]:
    arguments, posterior, counts = kept
    on_scores = posterior * shares[:, None, None]
    is_last = jnp.arange(posterior.shape[1]) == arguments[4][:, None] - 1
    on_transition = counts * shares[:1].sum()
    if len(shares) > 1:
        on_transition = jax.lax.cond(
            (shares == shares[0]).all(),
            lambda: on_transition,
            lambda: _called(callbacks.on_transition, [counts.shape], counts.dtype, shares, *arguments)[0],
        )
    on_final = jnp.where(is_last[:, :, None], on_scores, 0).sum(axis=(0, 1))
    return on_scores, on_transition, on_scores[:, :1].sum(axis=(0, 1)), on_final, None


_log_partitions.defvjp(_forward, _backward)
_compiled_log_partitions = jax.jit(_log_partitions)
