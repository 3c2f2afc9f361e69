"""The model that the options ask for: the family of each column, and what depends on which inputs."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hmmfast._data.inputs import Key, Source
from hmmfast._data.roles import Given
from hmmfast._inference.parts import reader_of
from hmmfast.cli.columns import plain
from hmmfast.emissions.family import Options
from hmmfast.emissions.lookup import checked_options, named_family
from hmmfast.learning.batch.request import Request
from hmmfast.learning.batch.training import read_training

Spelt = tuple[str, ...]
"""Columns as the user gave them: by a name in any letter case, or by a number."""


class Form(NamedTuple):
    family: str | None
    """Of all the columns, unless they have `families`."""
    families: list[tuple[Spelt, str]]
    columns: Spelt
    """Those that --family names."""
    on: dict[str, Spelt]
    time: str | None
    """Of Rates."""
    stays: dict[str, Any]
    """The arguments min_duration and durations."""
    options: Options
    is_stationary: bool

    @classmethod
    def of(cls, options: Namespace) -> Self:
        families = [(columns, name) for columns, name in options.family or () if columns]
        family = options.family[-1][1] if options.family and len(families) < 2 else None
        on: dict[str, Spelt] = {}
        for parameter, names in options.on or ():
            on[parameter] = (*on.get(parameter, ()), *names)
        form = cls(
            family=family,
            families=families if family is None else [],
            columns=tuple(column for columns, _ in families for column in columns),
            on=on,
            time=options.time if options.rates else None,
            stays={"min_duration": options.min_duration, "durations": options.durations},
            options=Options(**{name: getattr(options, name) for name in Options.__annotations__}),
            is_stationary=getattr(options, "initial", None) == "stationary",
        )
        if family is not None:
            checked_options(named_family(family), form.options)
        elif families:
            Request(dict(families), None, form.options)
        return form

    @property
    def inputs(self) -> Spelt:
        """Each once."""
        names = [name for names in self.on.values() for name in names]
        return tuple(dict.fromkeys(names if self.time is None else [*names, self.time]))

    @property
    def is_simple(self) -> bool:
        return not (self.families or self.inputs)

    def arguments(self, family: str | None, names: Sequence[str], keys: Sequence[Key]) -> dict[str, Any]:
        """For `fit` and `RecursiveEstimator`, by the table's `names` of the observations and `keys` of the inputs."""
        label = dict(zip(map(plain, self.columns), names or range(len(self.columns)), strict=False))
        key = dict(zip(self.inputs, keys, strict=True))
        on = {}
        for spelt, inputs in self.on.items():
            column, _, parameter = spelt.rpartition(".")
            if column and plain(column) in label:
                spelt = f"{label[plain(column)]}.{parameter}" if self.families else parameter
            on[spelt] = list(dict.fromkeys(key[name] for name in inputs))
        by_column = {tuple(label[plain(column)] for column in columns): name for columns, name in self.families}
        families = {columns if len(columns) > 1 else columns[0]: name for columns, name in by_column.items()}
        time = None if self.time is None else key[self.time]
        return {"family": families or family, "on": on or None, "time": time, **self.stays, **self.options._asdict()}

    def sources(
        self, family: str | None, names: Sequence[str], keys: Sequence[Key], n_observed: int
    ) -> tuple[Source, ...]:
        """What the fitted model will read, and at which steps. The library tells from a table without rows."""
        arguments = self.arguments(family, names, keys)
        request = Request(arguments["family"], None, self.options, arguments["on"], arguments["time"])
        nothing = np.empty((0, n_observed) if n_observed > 1 else 0)
        try:
            found = read_training(nothing, Given(inputs=dict.fromkeys(keys, np.empty(0))), request, self.is_stationary)
        except ValueError as error:
            raise ValueError(str(error).replace("on has ", "--on has ", 1)) from None
        return reader_of(found.example, len(found.example.sources()), found.chain, self.is_stationary).sources
