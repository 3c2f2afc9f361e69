"""The parameters that a family written in Python names, laid out as a table."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hmmfast._util.checks import Floats, real_array, require
from hmmfast._util.parameters import Group, free_entries

Interval = tuple[float, float]


class Field(NamedTuple):
    shape: tuple[int, ...]
    rows: slice
    is_shared: bool
    """Its entries belong to no state, so each fills a whole row."""


def domains_of(declared: Any, owner: str) -> dict[str, Interval]:
    """From names, or from a mapping of them to bounds in which None is no bound."""
    if not isinstance(declared, Mapping):
        names = [declared] if isinstance(declared, str) else declared
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"{owner}.parameters must map names to bounds, or list names, but is {declared!r:.80}")
        declared = dict.fromkeys(names)
    domains = {}
    for name, bounds in declared.items():
        try:
            lower, upper = (None, None) if bounds is None else bounds
            domains[name] = -np.inf if lower is None else float(lower), np.inf if upper is None else float(upper)
        except (TypeError, ValueError):
            domains[name] = np.nan, np.nan
        if not domains[name][0] < domains[name][1]:
            raise ValueError(f"{owner}.parameters[{name!r}] is {bounds!r}, but it must be bounds such as (0, None)")
    return domains


class NamedParameters:
    """The attributes of `emission` that `declared` names, for `n` states.

    `table` is (K, N); `lower`, `upper` and `is_shared` are (K, 1).
    """

    def __init__(self, emission: object, declared: Any, n: int) -> None:
        owner = type(emission).__name__
        domains = domains_of(declared, owner)
        self.fields: dict[str, Field] = {}
        tables = [np.empty((0, n))]
        bounds = list[tuple[float, float, bool]]()
        for name, (lower, upper) in domains.items():
            if not hasattr(emission, name):
                raise ValueError(f"{owner} has the parameter {name!r}, but no attribute of that name")
            value = real_array(name, getattr(emission, name), *range(5))
            require((lower <= value) & (value <= upper), name, value, f"from {lower:g} to {upper:g}")
            is_shared = value.shape[:1] != (n,)
            tables.append(np.repeat(value.reshape(-1, 1), n, axis=1) if is_shared else value.reshape(n, -1).T)
            self.fields[name] = Field(value.shape, slice(len(bounds), len(bounds) + len(tables[-1])), is_shared)
            bounds += [(lower, upper, is_shared)] * len(tables[-1])
        self.table: Floats = np.vstack(tables)
        self.lower, self.upper, shared = np.reshape(bounds, (-1, 3, 1)).transpose(1, 0, 2)
        self.is_shared = shared > 0

    def room(self, table: Floats) -> Floats:
        """The distance to the nearer bound. A number that lies on one is structure, and never moves."""
        return np.minimum(table - self.lower, self.upper - table)

    def rough_units(self, table: Floats) -> Floats:
        """Without data, a guess at the change in each number that alters the densities markedly."""
        room = self.room(table)
        return np.where(room < np.inf, room, np.maximum(np.abs(table), 1))

    def values(self, table: Floats) -> dict[str, Any]:
        values = {}
        for name, (shape, rows, is_shared) in self.fields.items():
            array = (table[rows, 0] if is_shared else table[rows].T).copy().reshape(shape)
            values[name] = array if shape else float(array)
        return values

    def table_from(self, values: Mapping[str, Any], source: str) -> Floats:
        """The inverse, with the present numbers for any name that is left out."""
        table = self.table.copy()
        fields = self.fields
        for name, value in values.items():
            if name not in fields:
                raise ValueError(f"{source} gave {name!r}, which is not one of the parameters {list(fields)}")
            shape, rows, is_shared = fields[name]
            if np.shape(value) != shape:
                raise ValueError(f"{source} gave {name} the shape {np.shape(value)}, but it has shape {shape}")
            table[rows] = np.reshape(value, (-1, 1)) if is_shared else np.reshape(value, (table.shape[1], -1)).T
        return table

    def groups(self) -> Iterator[Group]:
        slots = np.arange(self.table.size).reshape(self.table.shape)
        is_inside = self.room(self.table) > 0
        for name, (shape, rows, is_shared) in self.fields.items():
            bounds = float(self.lower[rows.start, 0]), float(self.upper[rows.start, 0])
            positive = bounds[0] >= 0
            if is_shared:
                entries = np.flatnonzero(is_inside[rows, 0])
                yield Group(name, shape, entries, slots[rows][entries], None, positive, bounds)
            else:
                group = free_entries(name, slots[rows].T.reshape(shape), is_inside[rows].T, positive)
                yield group._replace(bounds=bounds)
