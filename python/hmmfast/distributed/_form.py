"""The form of the model that a fit from a number of states calls for, from all parts of the data."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hmmfast._data.excerpts import count_observed
from hmmfast._data.frames import Label, Names
from hmmfast._data.roles import Given
from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import consecutive
from hmmfast.distributed._bag import as_sequences
from hmmfast.distributed._inference import Remote
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family, Options
from hmmfast.learning.batch.request import Request
from hmmfast.learning.batch.training import Reading, read_observed


class _Found(NamedTuple):
    """In one part."""

    reading: Reading | None
    """Without its data. None if it has no sequences."""
    is_seen: list[bool]
    """For each family, whether any of its values is there."""

    @property
    def names(self) -> Names | None:
        return self.reading.names if self.reading else None


def read_form(remote: Remote, request: Request) -> Reading:
    """As `read_observed` would give for all of the data, which it leaves out."""
    found = remote.each_as_given(partial(_find, request))
    readings = [(own.reading, own.is_seen) for own in found if own.reading]
    if not readings:
        raise ValueError("y has no observations to fit")
    first = readings[0][0]
    parts = [
        _covering([reading.parts[index] for reading, is_seen in readings if is_seen[index]] or [example])
        for index, example in enumerate(first.parts)
    ]
    return first._replace(parts=parts, names=next(filter(None, (own.names for own in found)), None))


def _find(request: Request, y: Any, inputs: Any, names: Names | None) -> _Found:
    if isinstance(y, list) and not y:
        return _Found(None, [])
    reading = read_observed(as_sequences(y) if isinstance(y, list) else y, Given(inputs=inputs), request, names)
    values = reading.observed.values
    values = values[:, None] if values.ndim == 1 else values
    is_seen = [count_observed(values[:, own]) > 0 for own in consecutive([part.width() for part in reading.parts])]
    return _Found(reading._replace(observed=Sequences(np.empty(0))), is_seen)


def _covering(examples: list[Family]) -> Family:
    """Of one family. A part may lack some symbols, so the alphabet is that of them all."""
    alphabets = [(example, _labels(example)) for example in examples if isinstance(example, Categorical)]
    if not alphabets:
        return examples[0]
    labels = list({label: None for _, own in alphabets for label in own})
    for example, own in alphabets:
        if len(own) == len(labels):
            return example
    return read_observed(np.array(labels, object), Given(), Request("categorical", None, Options())).parts[0]


def _labels(example: Categorical) -> list[Label]:
    return list(range(example.n_symbols) if example.symbols is None else example.symbols)
