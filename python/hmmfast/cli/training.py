"""All of the inputs put aside as one array, fitted, and given back for decoding."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

import hmmfast as hf
from hmmfast._util.checks import Integers
from hmmfast.cli.arguments import form_of
from hmmfast.cli.batches import Batch
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.report import say
from hmmfast.cli.spool import Shelf, Spool
from hmmfast.cli.symbols import Symbols


def named(model: hf.HMM, inputs: Inputs) -> hf.HMM:
    """With the names of the columns that it was fitted to."""
    return model.with_columns(inputs.request.known_columns) if inputs.request.known_columns else model


class Training(ExitStack):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._inputs = inputs
        self._shelf: Shelf | None = None
        self._n_rows = 0
        """Of the inputs that were read to the end."""
        self._batches = self.enter_context(Spool[Batch]())
        self._starts: list[Integers] = []
        self._places: dict[str, tuple[int, range]] = {}
        """Each input's first row on the shelf, and its batches."""

    def add(self, path: str) -> None:
        """An input that raises leaves nothing behind."""
        first_row = self._n_rows
        first_batch = len(self._batches)
        starts: list[Integers] = []
        if self._shelf is not None:
            self._shelf.length = first_row
        with self._inputs.on_trial():
            for batch in self._inputs.batches(path):
                if self._shelf is None or (first_row == 0 and not starts):
                    self._shelf = self.enter_context(Shelf(np.float32 if self._inputs.symbols else np.float64))
                starts.append(self._shelf.length + batch.bounds[int(batch.start > 0) : -1])
                self._shelf.append(batch.values)
                self._batches.append(bare := batch._replace(values=np.empty(0)), bare.nbytes)
        assert self._shelf is not None
        self._n_rows = self._shelf.length
        self._starts += starts
        self._places[path] = first_row, range(first_batch, len(self._batches))

    def batches(self, path: str) -> Iterator[Batch]:
        assert self._shelf is not None
        row, indices = self._places[path]
        for batch in map(self._batches.__getitem__, indices):
            yield batch._replace(values=self._shelf.read(row, int(batch.bounds[-1])))
            row += int(batch.bounds[-1])

    def fit(self, options: Namespace) -> hf.HMM:
        from hmmfast._data.excerpts import count_observed
        from hmmfast._data.symbols import as_symbols

        assert self._shelf is not None
        symbols = self._inputs.symbols
        labels = None
        self._shelf.length = self._n_rows
        with self._shelf.mapped() as values:
            if (n_observed := count_observed(values)) < options.states:
                raise ValueError(f"the data has {n_observed} observed value(s), too few for {options.states} states")
            if symbols is not None:
                # Sorted, so that the model does not depend on which label came first.
                labels = as_symbols(symbols.labels)
                position = {label: code for code, label in enumerate(labels)}
                _renumber(values, np.arange(len(labels)), np.array([position[label] for label in symbols.labels]))
                self._inputs.symbols = Symbols(labels)
            result = hf.fit(
                values,
                options.states,
                self._inputs.family,
                lengths=np.diff(np.concatenate([*self._starts, [len(values)]])),
                initial=options.initial,
                **form_of(options),
                symbols=labels,
                restarts=options.restarts,
                rng=options.seed,
            )
            # Numbers were put aside as they came, but decoding takes their positions in the alphabet.
            if symbols is None and (numbers := getattr(result.model.emission, "symbols", None)) is not None:
                _renumber(values, np.array(numbers), np.arange(len(numbers)))
                self._inputs.symbols = Symbols(numbers)
        if not result.converged:
            say(f"warning: the fit did not converge: {result.reason}")
        elif sys.stderr.isatty():
            say(f"fitted {n_observed:,} observations: log-likelihood {result.log_likelihood:.4f}, BIC {result.bic:.4f}")
        return named(result.model, self._inputs)


def _renumber(codes: NDArray[np.floating], old_codes: Integers, new_codes: Integers) -> None:
    """In place. `old_codes` is sorted."""
    if (new_codes == old_codes).all():
        return
    for first in range(0, len(codes), 1 << 20):
        part = codes[first : first + (1 << 20)]
        is_seen = part == part
        part[is_seen] = new_codes[old_codes.searchsorted(part[is_seen])]
