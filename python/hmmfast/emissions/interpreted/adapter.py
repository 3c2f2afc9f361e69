"""The one adapter through which a user's subclass of Emission reaches the engine."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.sequences import as_numbers
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, whole_number
from hmmfast.emissions.base import Emission
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted import learner  # noqa: F401  (declares the learner of a Formula)
from hmmfast.emissions.interpreted.differences import Evaluator, moved
from hmmfast.emissions.interpreted.formula import Formula
from hmmfast.emissions.interpreted.named import NamedParameters


def family_of(emission: Emission) -> Family:
    return emission if isinstance(emission, Family) else Adapter(emission)


class Adapter(Formula):
    """It calls the user's methods and checks what they return. `n_states` serves a class that does not give its own."""

    emission: Emission

    def __init__(self, emission: Emission, n_states: int | None = None) -> None:
        self._set(emission=emission, n_states=n_states if emission.n_states is None else emission.n_states)
        self._set(has_own_m_step=type(emission).maximise is not Emission.maximise)

    def _fields(self) -> dict[str, Any]:
        return {"emission": self.emission, "n_states": self.n_states}

    @property
    def class_name(self) -> str:
        return type(self.emission).__name__

    def title(self) -> str:
        return f"{self.class_name}.log_density"

    def bound(self, n_states: int) -> Self:
        if type(self.emission).log_density is Emission.log_density:
            raise TypeError(f"{self.class_name} must define log_density(y), which gives a (T, N) array")
        return type(self)(self.emission, n_states)

    def as_emission(self) -> Emission:
        return self.emission

    def width(self, n_states: int | None = None) -> int:
        return whole_number("n_columns", getattr(self.emission, "n_columns", 1), 1, 2**24)

    def encode(self, y: Any, name: str) -> NDArray[Any]:
        values = as_numbers(y, name)
        if values.ndim == 2 and values.shape[1] > 1 and not hasattr(self.emission, "n_columns"):
            raise ValueError(
                f"{name} has shape {values.shape}, but {self.class_name} takes one column unless it sets n_columns"
            )
        return values

    def is_invalid(self, values: Floats) -> Mask:
        """That is for its `log_density` to say."""
        return np.zeros(values.shape, bool)

    def _called(self, method: str, shape: tuple[int, ...], *arguments: Any) -> NDArray[Any]:
        """The method's result, which must have this shape but for axes of length 1."""
        title = f"{self.class_name}.{method}"
        try:
            # Formulas are often taken on both sides of an np.where, and what matters is checked afterwards.
            with np.errstate(all="ignore"):
                given = getattr(self.emission, method)(*arguments)
        except Exception as error:
            error.add_note(f"{title} was called for a block of {shape[0]} steps.")
            raise
        result = np.asarray(given)
        if result.dtype.kind not in "biuf":
            raise TypeError(f"{title} must return an array of real numbers, not {given!r:.80}")
        if result.squeeze().shape != tuple(length for length in shape if length != 1):
            raise ValueError(f"{title} returned shape {result.shape} for {shape[0]} steps, but it must be {shape}")
        return result.reshape(shape)

    def log_densities(self, values: Floats, n_states: int) -> Floats:
        return self._called("log_density", (len(values), n_states), values.copy()).astype(np.float64, copy=False).T

    def log_tails(self, values: Floats) -> tuple[Floats, Floats]:
        rows = values[:, 0, 0] if values.shape[2] == 1 else values[:, 0]
        below = self._called("cdf", (len(rows), self.n_states or 0, values.shape[2]), rows.copy()).clip(0, 1)
        return np.log(below), np.log1p(-below)

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> NDArray[Any]:
        shape = (len(states),) if self.width() == 1 else (len(states), self.width())
        return self._called("sample", shape, states.copy(), rng)

    def _construction(self) -> inspect.BoundArguments:
        arguments, keywords = self.emission._arguments
        call = inspect.signature(type(self.emission).__init__).bind(None, *arguments, **keywords)
        call.apply_defaults()
        return call

    def _float_arguments(self) -> list[str]:
        """The constructor's arguments that are kept, under their own names, as floats or arrays of them."""
        kept = {name: getattr(self.emission, name, None) for name in self._construction().arguments}
        numbers = (name for name, value in kept.items() if isinstance(value, float | list | np.ndarray))
        return [name for name in numbers if np.asarray(kept[name]).dtype.kind == "f"]

    def named_parameters(self) -> NamedParameters:
        """An M-step with no `parameters` beside it is taken to be for the constructor's arrays of floats."""
        if hasattr(self.emission, "parameters") or not self.has_own_m_step:
            declared = getattr(self.emission, "parameters", ())
        else:
            declared = self._float_arguments()
        return NamedParameters(self.emission, declared, self.n_states or 0)

    def remade(self, values: dict[str, Any]) -> Self:
        """Through the constructor, so that whatever it derives from the parameters follows them."""
        call = self._construction()
        for name, value in values.items():
            if name not in call.arguments:
                raise TypeError(f"{self.class_name} has the parameter {name!r}, so its constructor must take it")
            call.arguments[name] = value
        return type(self)(type(self.emission)(*call.args[1:], **call.kwargs), self.n_states)

    def evaluator(self, values: Floats) -> Evaluator:
        named = self.named_parameters()

        def evaluate(table: Floats) -> Floats:
            try:
                return self.remade(named.values(table)).log_densities(values, table.shape[1])
            except ValueError:
                return np.full((table.shape[1], len(values)), np.nan)

        return evaluate

    def own_m_step(self, named: NamedParameters, values: Floats, weights: Floats) -> Floats:
        source = f"{self.class_name}.maximise"
        with np.errstate(all="ignore"):
            given = self.emission.maximise(values.copy(), weights.T)
        if isinstance(given, type(self.emission)):
            given = {name: getattr(given, name) for name in named.fields}
        if not isinstance(given, Mapping) or not np.array_equal(self.table(), named.table):
            raise TypeError(f"{source} must change nothing, and return a dict of the new parameters, not {given!r:.80}")
        table = np.where(weights.any(axis=1) | named.is_shared, named.table_from(given, source), named.table)
        for name, field in named.fields.items():
            if (is_wrong := ~(named.room(table)[field.rows] >= -1e-12)).any():
                value = table[field.rows][is_wrong][0]
                raise ValueError(f"{source} gave {name} the value {value}, which is out of bounds")
        return table

    def check_assumptions(self, named: NamedParameters, sample: Floats, units: Floats) -> None:
        """It must be the same when made again from its parameters, and each state's must affect that state alone."""
        evaluate = self.evaluator(sample)
        table = named.table
        states = np.arange(table.shape[1])
        centre = self.with_table(table).log_densities(sample, len(states))

        def differs(densities: Floats, among: Any = ...) -> bool:
            with np.errstate(invalid="ignore"):
                return bool((np.abs(densities - centre) > 1e-10 * (1 + np.abs(centre)))[among].any())

        if differs(self.log_densities(sample, len(states))):
            raise ValueError(
                f"{self.class_name} has other densities when it is made again from its attributes "
                f"{list(named.fields)}: keep each parameter as the constructor was given it, and change nothing "
                "afterwards"
            )
        # Any two states differ in some bit of their numbers, so one is moved without the other at some point.
        for bit in range((len(states) - 1).bit_length()):
            for is_moved in ((states >> bit) % 2 == side for side in (0, 1)):
                shifts = 1e-3 * units * is_moved * ~named.is_shared
                if not differs(evaluate(table + shifts), ~is_moved):
                    continue
                for name, field in named.fields.items():
                    if differs(evaluate(moved(table, field.rows, shifts[field.rows])), ~is_moved):
                        raise ValueError(
                            f"{self.class_name}.{name} has an entry for each state, but one state's entry changes "
                            "another's density; if the states share it, give it a first axis of length 1"
                        )
