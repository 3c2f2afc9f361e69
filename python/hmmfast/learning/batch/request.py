"""What a fit from a number of states is asked for: the family of each column, and what depends on which inputs."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from hmmfast._data.frames import listed
from hmmfast._data.inputs import Input, Key, checked_keys
from hmmfast._data.roles import count_inputs
from hmmfast._data.symbols import Symbols
from hmmfast.emissions.categorical import Categorical, checked_unknown
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.lookup import checked_options, named_family
from hmmfast.emissions.multinomial import Multinomial
from hmmfast.linear import Wanted
from hmmfast.transitions.form import ChainForm, opening_of
from hmmfast.transitions.logit import LogitTransition
from hmmfast.transitions.rates import Rates, RatesTransition
from hmmfast.transitions.stays import StayTransition

Families: TypeAlias = "str | Any | Mapping[Any, Any] | None"
"""A name or a family of scipy.stats; or a dict with one for each column, or for each tuple of columns."""
On: TypeAlias = "Mapping[str, Key | Iterable[Key] | None] | None"

_OF_THE_CHAIN = "transition", "initial"


def check_family(name: Any, symbols: Symbols) -> type[Family]:
    kind = named_family(name)
    if symbols is not None and kind is not Categorical:
        raise ValueError(f"symbols is for the categorical family, but family is {kind.family_name!r}")
    return kind


class Request:
    """The arguments of `fit` that settle a model's form, checked as far as they can be without the data."""

    def __init__(
        self,
        family: Families,
        symbols: Any,
        options: Options,
        on: On = None,
        time: Key | None = None,
        stays: StayTransition | None = None,
        unknown: str = "error",
    ) -> None:
        if not isinstance(on, Mapping | None):
            raise TypeError(f'on must be a dict from a parameter to its inputs, as in {{"means": [0]}}, not {on!r:.60}')
        self.on = {
            name: None if keys is None else checked_keys(f"on[{name!r}]", keys) for name, keys in (on or {}).items()
        }
        self.time = None if time is None else Rates([[0]], time).on
        if self.time is not None and "transition" in self.on:
            raise ValueError('time= and on={"transition": ...} cannot be combined: Rates take no inputs but the time')
        self.stays = stays
        if stays is not None and (self.time is not None or self.on.keys() & _OF_THE_CHAIN):
            other = "time=" if self.time is not None else "inputs on the transitions or the initial law"
            raise ValueError(f"durations and min_duration cannot be combined with {other}")
        self.options = options
        self.symbols = symbols
        self.unknown = checked_unknown(unknown)
        self.family: Any = family
        self.columns: list[tuple[Key, ...]] | None = None
        """Of each family, if they came in a dict."""
        self.families = [family]
        if isinstance(family, Mapping):
            self.columns = [checked_keys("a key of family", key) for key in family]
            self.families = list(family.values())
            checked_keys("family", [column for columns in self.columns for column in columns])
            self._check_options()

    def _check_options(self) -> None:
        """Each must serve one of the families."""
        kinds = [named_family(name) for name in self.families]
        served = {option for kind in kinds for option in kind.option_names}
        unserved = {option: value for option, value in self.options._asdict().items() if option not in served}
        checked_options(kinds[0], Options(**unserved))
        if self.symbols is not None and Categorical not in kinds:
            check_family(self.families[0], self.symbols)
        if isinstance(self.symbols, Mapping) and (strays := self.symbols.keys() - self.family.keys()):
            raise ValueError(f"symbols has {listed(list(strays))}, which family does not")

    @property
    def is_simple(self) -> bool:
        """Whether it is one family by name, with no inputs and a plain chain."""
        return self.columns is None and not self.on and self.time is None and self.stays is None

    def options_for(self, kind: type[Family]) -> Options:
        if self.columns is None:
            return checked_options(kind, self.options)
        return kind.checked_options(Options(**{option: getattr(self.options, option) for option in kind.option_names}))

    def example_of(self, name: Any) -> Family:
        """Of one of the families, on as few columns as it takes."""
        kind = named_family(name)
        if kind is Categorical:
            return Categorical.uniform(2)
        return kind.example((2,) if kind is Multinomial else (), self.options_for(kind))

    def symbols_for(self, index: int) -> Symbols:
        """Of one of the families."""
        if self.columns is None:
            return self.symbols
        if named_family(self.families[index]) is not Categorical:
            return None
        return self.symbols.get(list(self.family)[index]) if isinstance(self.symbols, Mapping) else self.symbols

    def wanted(self, inputs: Any) -> dict[str, Wanted]:
        """For each name in `on`. None there stands for all of `inputs`."""
        if None in self.on.values() and inputs is None:
            raise ValueError("on has None for some parameter, which stands for all of inputs=, but that is not given")
        return {name: Wanted(keys, len(keys) if keys else count_inputs(inputs)) for name, keys in self.on.items()}

    def sources(self, wanted: dict[str, Wanted]) -> list[Input]:
        """Enough to find the inputs by. Where they are needed is not known yet."""
        times = [] if self.time is None else [Input(self.time, "always")]
        return [source for own in wanted.values() for source in own.sources("always")] + times

    def chain(self, wanted: dict[str, Wanted]) -> ChainForm:
        form = ChainForm(self.stays)
        if "transition" in wanted:
            form = ChainForm(LogitTransition(wanted["transition"].flat(np.zeros((2, 2)))))
        elif self.time is not None:
            form = ChainForm(RatesTransition(Rates(1 - np.eye(2), self.time)))
        return form._replace(opening=opening_of(wanted["initial"].flat(np.zeros(2)))) if "initial" in wanted else form

    def with_inputs(self, parts: list[Family], wanted: dict[str, Wanted]) -> list[Family]:
        """The examples of the families, with a Linear for each parameter that `on` names."""
        parts = list(parts)
        owners: dict[str, list[tuple[int, str]]] = {}
        for index, part in enumerate(parts):
            for name in part.linear_names():
                for spelt in [name, *(f"{column}.{name}" for column in (self.columns[index] if self.columns else ()))]:
                    owners.setdefault(spelt, []).append((index, name))
        choices = [*_OF_THE_CHAIN, *(name for name in owners if len(parts) == 1 or "." in name)]
        for name in (name for name in wanted if name not in _OF_THE_CHAIN):
            if len(owners.get(name, ())) != 1:
                families = ", ".join(part.class_name for part in parts)
                fault = "several families have" if name in owners else f"cannot depend on inputs in {families}"
                raise ValueError(f"on has {name!r}, which {fault}; the choices are {', '.join(map(repr, choices))}")
            ((index, own),) = owners[name]
            parts[index] = parts[index].depending_on(own, wanted[name])
        return parts
