"""Checks of the user's costs at sample points. They can show an assumption to be false, and never prove it true."""

from collections.abc import Callable, Sequence

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.continuous._callbacks import describe_call

# (cost, slope, curvature) along a line, at given distances from fixed points.
Line = Callable[[Floats], Sequence[Floats]]

_SLACK = 1e-9


def require_curvature(name: str, arguments: tuple[Floats, ...], curvature: Floats, least: float = 0) -> None:
    short = curvature < least * (1 - _SLACK)
    if short.any():
        value = curvature[short][0]
        fault = "is not convex" if value < 0 else f"is not as convex as strong_convexity={least} says"
        raise ValueError(
            f"{name} {fault}: the second derivative of {describe_call(name, arguments, short)} is {value:.6g}"
            + ". Newton's method could stop at a local minimum, so use GridModel" * bool(value < 0)
        )


def require_convex_pair(name: str, arguments: tuple[Floats, ...], d_uu: Floats, d_uv: Floats, d_vv: Floats) -> None:
    require_curvature(name, arguments, np.minimum(d_uu, d_vv))
    saddle = np.abs(d_uv) > np.sqrt(d_uu) * np.sqrt(d_vv) * (1 + _SLACK) + 1e-300
    if saddle.any():
        raise ValueError(
            f"{name} is not convex: the Hessian of {describe_call(name, arguments, saddle)} has a negative determinant"
            ". Newton's method could stop at a local minimum, so use GridModel"
        )


def require_derivatives(name: str, arguments: tuple[Floats, ...], line: Line, lengths: Floats) -> None:
    """Each derivative must match a central difference over one of several lengths, to within that one's rounding."""
    centre = line(0 * lengths)
    size = np.max(np.abs(np.broadcast_arrays(*arguments)), axis=0)
    for order, ordinal in enumerate(("first", "second")):
        claimed = centre[order + 1]
        wrong = np.isfinite(claimed)
        for share in 10.0 ** -np.arange(1, 9):
            step = np.maximum(share * lengths, 1e-11 * size)
            ahead = line(step)[order]
            behind = line(-step)[order]
            difference = (ahead - behind) / (2 * step)
            rounding = 1e-15 * (np.abs(ahead) + np.abs(behind)) / step
            wrong &= np.abs(difference - claimed) > 1e-3 * (np.abs(claimed) + np.abs(difference)) + rounding
        # One point may lie on a seam of the cost, but a wrong formula is wrong widely.
        if wrong.mean() > 0.25:
            raise ValueError(
                f"the {ordinal} derivatives that {name} returns do not match its finite differences, as at "
                f"{describe_call(name, arguments, wrong)}"
            )
