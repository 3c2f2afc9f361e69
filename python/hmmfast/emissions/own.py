"""A user's subclass of Emission: calling it, making it again with other parameters, and checking that this is sound."""

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Floats
from hmmfast.emissions.differences import Evaluator, moved
from hmmfast.emissions.named import Named

if TYPE_CHECKING:
    from hmmfast.emissions.base import Emission

Own = TypeVar("Own", bound="Emission")


def called(emission: "Emission", method: str, shape: tuple[int, ...], *arguments: Any) -> NDArray[Any]:
    """The method's result, which must have this shape but for axes of length 1."""
    title = f"{type(emission).__name__}.{method}"
    try:
        # Formulas are often taken on both sides of an np.where, and what matters is checked afterwards.
        with np.errstate(all="ignore"):
            given = getattr(emission, method)(*arguments)
    except Exception as error:
        error.add_note(f"{title} was called for a block of {shape[0]} steps.")
        raise
    result = np.asarray(given)
    if result.dtype.kind not in "biuf":
        raise TypeError(f"{title} must return an array of real numbers, not {given!r:.80}")
    if result.squeeze().shape != tuple(length for length in shape if length != 1):
        raise ValueError(f"{title} returned shape {result.shape} for {shape[0]} steps, but it must be {shape}")
    return result.reshape(shape)


def _construction(emission: "Emission") -> inspect.BoundArguments:
    arguments, keywords = emission._arguments
    call = inspect.signature(type(emission).__init__).bind(None, *arguments, **keywords)
    call.apply_defaults()
    return call


def float_arguments(emission: "Emission") -> list[str]:
    """The constructor's arguments that are kept, under their own names, as floats or arrays of them."""
    kept = {name: getattr(emission, name, None) for name in _construction(emission).arguments}
    numbers = (name for name, value in kept.items() if isinstance(value, float | list | np.ndarray))
    return [name for name in numbers if np.asarray(kept[name]).dtype.kind == "f"]


def remade(emission: Own, values: dict[str, Any]) -> Own:
    """Through the constructor, so that whatever it derives from the parameters follows them."""
    call = _construction(emission)
    for name, value in values.items():
        if name not in call.arguments:
            raise TypeError(f"{type(emission).__name__} has the parameter {name!r}, so its constructor must take it")
        call.arguments[name] = value
    twin = type(emission)(*call.args[1:], **call.kwargs)
    twin._set(_n_assumed=emission._n_assumed)
    return twin


def evaluator(emission: "Emission", values: Floats) -> Evaluator:
    """For numbers on trial. If the class refuses them with a ValueError, their densities are NaN."""
    named = Named(emission)

    def evaluate(raw: Floats) -> Floats:
        try:
            return remade(emission, named.values(raw))._log_densities(values, raw.shape[1])
        except ValueError:
            return np.full((raw.shape[1], len(values)), np.nan)

    return evaluate


def check_assumptions(emission: "Emission", named: Named, sample: Floats, units: Floats) -> None:
    """Raise unless it can be made again from its parameters, and each state's affect that state alone."""
    owner, evaluate, raw = type(emission).__name__, emission._evaluator(sample), named.raw
    centre, states = emission._with_raw(raw)._log_densities(sample, raw.shape[1]), np.arange(raw.shape[1])

    def differs(densities: Floats, among: Any = ...) -> bool:
        with np.errstate(invalid="ignore"):
            return bool((np.abs(densities - centre) > 1e-10 * (1 + np.abs(centre)))[among].any())

    if differs(emission._log_densities(sample, len(states))):
        raise ValueError(
            f"{owner} has other densities when it is made again from its attributes {list(named.fields)}: "
            "keep each parameter as the constructor was given it, and change nothing afterwards"
        )
    for bit in range((len(states) - 1).bit_length()):
        for is_moved in ((states >> bit) % 2 == side for side in (0, 1)):
            shifts = 1e-3 * units * is_moved * ~named.is_shared
            if not differs(evaluate(raw + shifts), ~is_moved):
                continue
            for name, field in named.fields.items():
                if differs(evaluate(moved(raw, field.rows, shifts[field.rows])), ~is_moved):
                    raise ValueError(
                        f"{owner}.{name} has an entry for each state, but one state's entry changes another's "
                        "density; if the states share it, give it a first axis of length 1"
                    )
