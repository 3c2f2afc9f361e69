"""The settings of method="gradient", the paper's algorithm (10)-(12): its gain, and its domain."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference.structure import own_scales
from hmmfast._util.checks import Floats, Integers, frozen, one_of, real_number, require
from hmmfast.model import HMM
from hmmfast.storage import Immutable

# By default, the fractions of its starting value above which a probability, or a variance or rate, stays.
_PROBABILITY_MARGIN = 1e-3
_SCALE_MARGIN = 1e-6


class Gain(Immutable):
    """The step size `scale / (n + offset) ** power` for observation n = 1, 2, ... The paper's is `Gain()`, 1 / n."""

    scale: float
    offset: float
    power: float

    def __init__(self, scale: float = 1.0, offset: float = 0.0, power: float = 1.0) -> None:
        self._set(scale=real_number("scale", scale), offset=real_number("offset", offset, above=-1))
        self._set(power=real_number("power", power))
        for name in ("scale", "power"):
            if getattr(self, name) < 0:
                raise ValueError(f"{name} is {getattr(self, name)}, but it must be at least 0")

    def _fields(self) -> dict[str, Any]:
        return {"scale": self.scale, "offset": self.offset, "power": self.power}

    def __call__(self, n: ArrayLike) -> Any:
        return self.scale / (np.asarray(n) + self.offset) ** self.power


class Domain(Immutable):
    """The set that the estimate must stay in.

    Parameters
    ----------
    min_probability : float, optional
        A floor on every probability that is not a structural zero, implied ones included. By default each stays
        above a thousandth of its starting value.
    lower, upper : number or (r,), optional
        Bounds on `model.parameters`. A variance or rate with no positive lower bound stays above a millionth of
        its starting value.
    """

    min_probability: float | None
    lower: Floats | None
    upper: Floats | None

    def __init__(
        self, min_probability: float | None = None, lower: ArrayLike | None = None, upper: ArrayLike | None = None
    ) -> None:
        if min_probability is not None:
            min_probability = real_number("min_probability", min_probability, above=0)
        self._set(min_probability=min_probability, lower=_bound("lower", lower), upper=_bound("upper", upper))

    def _fields(self) -> dict[str, Any]:
        return {"min_probability": self.min_probability, "lower": self.lower, "upper": self.upper}

    def _box(self, theta: Floats) -> tuple[Floats, Floats]:
        for name, bound in (("lower", self.lower), ("upper", self.upper)):
            if bound is not None and bound.shape not in ((), theta.shape):
                raise ValueError(f"{name} has shape {bound.shape}, but the model has {len(theta)} parameters")
        lower = np.full(theta.shape, -np.inf if self.lower is None else self.lower)
        upper = np.full(theta.shape, np.inf if self.upper is None else self.upper)
        require((lower <= theta) & (theta <= upper), "model.parameters", theta, "inside the domain")
        return lower, upper

    def _around(self, model: HMM) -> tuple[tuple[Floats, Floats, Integers, Floats], Floats]:
        """The domain as GradientAscent takes it, and floors for the numbers."""
        parameters = model.core.parameters
        theta = parameters.theta
        table = parameters.table
        given, upper = self._box(theta)

        floors = np.full(len(table), -np.inf)
        scales = own_scales(model.core)
        for group in parameters.groups:
            if group.implied is not None:
                slots = np.append(group.slots, group.implied)
                floors[slots] = self.min_probability or _PROBABILITY_MARGIN * table[slots]
            else:
                floors[group.positive_slots] = _SCALE_MARGIN * scales[group.positive_slots]
        if (table < floors).any():
            raise ValueError(
                f"min_probability is {self.min_probability}, but the model has one of {table[table < floors][0]}"
            )
        is_given = (given > 0) & (self.min_probability is None or parameters.implied < 0)
        lower = np.where(is_given, given, np.maximum(given, floors[parameters.slots]))
        floors[parameters.slots] = np.minimum(floors[parameters.slots], lower)

        # The parameters that share an implied entry are consecutive.
        starts = np.flatnonzero(np.diff(parameters.implied, prepend=-2))
        implied = parameters.implied[starts]
        caps = np.where(implied < 0, np.inf, np.add.reduceat(theta, starts) + (table - floors)[implied])
        ends = np.append(starts, len(theta))[1:]
        return (lower, upper, ends, caps), floors.reshape(-1, model.n_states)


def _bound(name: str, value: ArrayLike | None) -> Floats | None:
    if value is None:
        return None
    bound = np.array(value, dtype=np.float64)
    require(~np.isnan(bound), name, bound, "a number")
    return frozen(bound)


class Scheme(NamedTuple):
    """The options of method="gradient", checked."""

    gain: Gain
    domain: Domain
    max_step: float
    on_exit: str


def checked_scheme(gain: Gain | None, domain: Domain | None, max_step: float | None, on_exit: str | None) -> Scheme:
    gain = Gain(offset=1000) if gain is None else gain
    domain = Domain() if domain is None else domain
    for name, value, kind in (("gain", gain, Gain), ("domain", domain, Domain)):
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")
    max_step = np.inf if max_step is None or max_step == np.inf else real_number("max_step", max_step, above=0)
    return Scheme(gain, domain, max_step, one_of("on_exit", on_exit or "project", ("project", "stop", "reset")))
