"""Training data for a model that does not exist yet: its family, its alphabet and its columns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.alphabet import Alphabet
from hmmfast._data.frames import categories_of
from hmmfast._data.sequences import Sequences, gather
from hmmfast._data.symbols import Symbols, as_symbols, numbers_in, read_codes, scan
from hmmfast._util.checks import LARGEST_VALUE
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.densities import check_observations
from hmmfast.emissions.family import Family, Options
from hmmfast.emissions.lookup import checked_options, name_of, named_family
from hmmfast.errors import at
from hmmfast.model import HMM


def check_family(name: str, symbols: Symbols) -> type[Family]:
    kind = named_family(name)
    if symbols is not None and kind is not Categorical:
        raise ValueError(f"symbols is for the categorical family, but family is {kind.family_name!r}")
    return kind


def contradicts(family: str | None, model: HMM) -> bool:
    """Whether a family is named that is not the model's own."""
    return str(family).lower() not in ("none", name_of(model.emission))


def read_training(
    y: Any, lengths: ArrayLike | None, family: str | None, symbols: Symbols, options: Options
) -> tuple[Sequences, Family]:
    """The checked data, and an emission of the form that it calls for."""
    if symbols is not None:
        symbols = symbols if isinstance(symbols, str) else Alphabet(symbols).labels
    elif family is None or str(family).lower() == "categorical":
        arrays, labels = scan(y)
        if labels:
            occurring = set(labels)
            symbols = [label for label in categories_of(y) or () if label in occurring] or as_symbols(labels)
        y = arrays
    kind = check_family(("gaussian" if symbols is None else "categorical") if family is None else family, symbols)
    options = checked_options(kind, options)
    example: Family
    if kind is not Categorical:
        inputs = kind.inputs_for(options)
        data = inputs.attach(gather(y, lengths, 1 if inputs.n_lags else None))
        example = kind.example(data.values.shape[1:], options)
    elif symbols is not None:
        data, n_symbols = read_codes(y, lengths, symbols)
        example = Categorical.uniform(n_symbols, symbols)
    else:
        data = gather(y, lengths, 1)
        numbers = sorted(numbers_in(data)) or [0]
        if numbers != list(range(len(numbers))):
            symbols = numbers
            data = data._replace(values=Alphabet(numbers).encode(data.values, "y"))
        example = Categorical.uniform(len(numbers), symbols)
    check_observations(example, data)
    return data, example


def check_magnitude(data: Sequences) -> None:
    """For the values of a family that is to be fitted."""
    values = data.values
    if values.size == 0 or values.dtype != np.float64:
        return
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_VALUE:
        entry = tuple(np.argwhere(np.abs(values) > LARGEST_VALUE)[0])
        place = data.place_of(int(entry[0]))
        raise at(place, ValueError(f"y has {values[entry]} at {place}, but a fit takes values up to {LARGEST_VALUE}"))
