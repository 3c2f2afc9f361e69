"""Training data for a model that does not exist yet: its family, its alphabet and its columns."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.alphabet import Alphabet
from hmmfast._data.excerpts import count_terms
from hmmfast._data.frames import Names, categories_of, column_arrays, holds_sequences, listed, names_in, picked
from hmmfast._data.inputs import NO_INPUTS, Columns, keys_of
from hmmfast._data.roles import Given, roles_in
from hmmfast._data.sequences import Sequences, as_array, gather, shaped
from hmmfast._data.symbols import as_symbols, numbers_in, scan
from hmmfast._inference.parts import reader_of
from hmmfast._util.arrays import consecutive
from hmmfast._util.checks import LARGEST_VALUE
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.densities import check_observations
from hmmfast.emissions.family import Family
from hmmfast.emissions.independent import Independent
from hmmfast.emissions.lookup import name_of
from hmmfast.errors import at
from hmmfast.learning.batch.request import Families, Request, check_family
from hmmfast.linear import Wanted
from hmmfast.model import HMM
from hmmfast.transitions.form import ChainForm
from hmmfast.transitions.stays import check_combination


class Training(NamedTuple):
    data: Sequences
    """Checked, and with its inputs."""
    example: Family
    chain: ChainForm
    names: Names | None
    """Of the observed columns."""

    def count_terms(self, data: Sequences | None = None) -> int:
        """As `excerpts.count_terms`, of the data or of some of it."""
        inputs = self.example.inputs
        if self.chain.has_inputs:
            inputs = Columns([*self.example.sources(), *self.chain.sources(False)])
        return count_terms(self.data if data is None else data, inputs, self.example.n_conditioned)


def contradicts(family: Families, model: HMM) -> bool:
    """Whether a family is named that is not the model's own."""
    return str(family).lower() not in ("none", name_of(model.emission))


def training_for(start: HMM, y: Any, given: Given, is_stationary: bool) -> Training:
    """For a fit from a model."""
    core = start.core
    reader = reader_of(core.family, core.kernel.n_columns, core.form, is_stationary)
    roles = roles_in(y, given, reader.sources, start.columns)
    names = start.columns or names_in(roles.y)
    observed = roles.arranged(reader._replace(inputs=NO_INPUTS).observations(picked(roles.y, names), roles.lengths))
    data = reader.inputs.attach(observed)
    check_observations(core.family, data)
    return Training(data, core.family, core.form, names)


class Reading(NamedTuple):
    """Data for a fit from a number of states, as far as a part of it can be read by itself."""

    observed: Sequences
    """With a column of inputs for each of the request's keys, not yet beside the values."""
    parts: list[Family]
    """An example of each family, which has no inputs yet."""
    wanted: dict[str, Wanted]
    names: Names | None

    def form(self, request: Request, is_stationary: bool) -> tuple[Family, ChainForm]:
        parts = request.with_inputs(self.parts, self.wanted)
        chain = request.chain(self.wanted)
        if chain.stays is not None:
            for part in parts:
                check_combination(part, chain.opening is not None)
        if is_stationary and chain.opening is not None:
            raise ValueError(
                'initial="stationary" and on={"initial": ...} cannot be combined: each gives the first law'
            )
        return Independent(*parts) if len(parts) > 1 else parts[0] if chain.is_plain else parts[0].as_part(), chain


def read_observed(y: Any, given: Given, request: Request, names: Names | None = None) -> Reading:
    """`names` picks a frame's columns, unless a dict of families does."""
    wanted = request.wanted(given.inputs)
    labels = request.columns and tuple(column for columns in request.columns for column in columns)
    is_named = bool(labels) and all(isinstance(label, str) for label in labels or ())
    names = cast(Names, labels) if is_named else names
    roles = roles_in(y, given, request.sources(wanted), names)
    names = names or names_in(roles.y)
    y = picked(roles.y, names)
    if request.columns is None:
        observed, example = _read_family(y, roles.lengths, request, 0)
        parts = [example]
    else:
        observed, parts = _read_families(y, roles.lengths, request, is_named)
    if request.unknown != "error" and not any(isinstance(part, Categorical) for part in parts):
        raise ValueError(f"unknown is for the categorical family, but the family is {parts[0].class_name}")
    return Reading(roles.arranged(observed), parts, wanted, names)


def read_training(y: Any, given: Given, request: Request, is_stationary: bool) -> Training:
    """For a fit from a number of states: the data, and a model of the form that it calls for."""
    observed, _, wanted, names = reading = read_observed(y, given, request)
    example, chain = reading.form(request, is_stationary)
    inputs = reader_of(example, len(example.sources()), chain, is_stationary).inputs
    by_key = dict(zip(keys_of(request.sources(wanted)), observed.inputs, strict=True))
    data = inputs.attach(observed._replace(inputs=tuple(by_key[key] for key in inputs.keys)))
    check_training(example, data)
    return Training(data, example, chain, names)


def _read_families(
    y: Any, lengths: ArrayLike | None, request: Request, is_named: bool
) -> tuple[Sequences, list[Family]]:
    """Each on its own columns, which `y` has in their order if they are named."""
    assert request.columns is not None
    items = list(y) if holds_sequences(y) else [y]
    tables = [column_arrays(item) or list(np.atleast_2d(as_array(item, "y").T)) for item in items]
    labels = [column for columns in request.columns for column in columns]
    for table in tables:
        if len(table) != len(labels) or not (is_named or labels == list(range(len(table)))):
            raise ValueError(
                f"family has the keys {listed(labels)}, but y has {len(table)} column(s): give a frame that has those "
                "names, or a key for each position in turn"
            )
    found = []
    for index, own in enumerate(consecutive([*map(len, request.columns)])):
        parts = [table[own.start] if len(table[own]) == 1 else np.column_stack(table[own]) for table in tables]
        try:
            found.append(_read_family(parts if holds_sequences(y) else parts[0], lengths, request, index))
        except (TypeError, ValueError) as error:
            error.args = (f"in the column {listed(request.columns[index])}: {error}",)
            raise
    values = found[0][0].values if len(found) == 1 else np.column_stack([data.values for data, _ in found])
    return found[0][0]._replace(values=values), [example for _, example in found]


def _read_family(y: Any, lengths: ArrayLike | None, request: Request, index: int) -> tuple[Sequences, Family]:
    """The observations of one of the families, and its example."""
    family = request.families[index]
    symbols = request.symbols_for(index)
    if symbols is not None:
        symbols = symbols if isinstance(symbols, str) else Alphabet(symbols).labels
    elif family is None or str(family).lower() == "categorical":
        arrays, labels = scan(y)
        if labels:
            occurring = set(labels)
            symbols = [label for label in categories_of(y) or () if label in occurring] or as_symbols(labels)
        y = arrays
    kind = check_family(("gaussian" if symbols is None else "categorical") if family is None else family, symbols)
    options = request.options_for(kind)
    example: Family
    if kind is not Categorical:
        data = gather(y, lengths)
        example = kind.example(data.values.shape[1:], options)
        shaped(data.values, "y", example.width())
    elif symbols is not None:
        example = Categorical.uniform(len(Alphabet(symbols).labels), symbols, request.unknown)
        data = gather(y, lengths, 1, example.encode, example.splits_text)
    else:
        data = gather(y, lengths, 1)
        numbers = sorted(numbers_in(data)) or [0]
        if numbers != list(range(len(numbers))):
            symbols = numbers
            data = data._replace(values=Alphabet(numbers).encode(data.values, "y"))
        example = Categorical.uniform(len(numbers), symbols, request.unknown)
    if request.columns is not None and not example.inputs.n_columns:  # here, the error can name the column
        example.check_values(data)
    return data, example


def check_training(example: Family, data: Sequences) -> None:
    """For data from which the model will take its form."""
    check_observations(example, data)
    if len(data.values):
        for part, columns in example.parts():
            part.check_learnable(data.values.reshape(len(data.values), -1)[:, columns][:, : part.width()], data)


def check_magnitude(data: Sequences) -> None:
    """For the values of a family that is to be fitted."""
    values = data.values
    if values.size == 0 or values.dtype != np.float64:
        return
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_VALUE:
        entry = tuple(np.argwhere(np.abs(values) > LARGEST_VALUE)[0])
        place = data.place_of(int(entry[0]))
        raise at(place, ValueError(f"y has {values[entry]} at {place}, but a fit takes values up to {LARGEST_VALUE}"))
