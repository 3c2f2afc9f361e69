"""All of the inputs put aside as one array, fitted, and given back for decoding."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hmmfast as hf
from hmmfast._data.symbols import as_symbols
from hmmfast._util.checks import Integers
from hmmfast.cli.batches import Batch
from hmmfast.cli.covariates import split
from hmmfast.cli.form import Form
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.known_states import parted
from hmmfast.cli.report import say
from hmmfast.cli.spool import Shelf, Spool
from hmmfast.cli.values import alphabets_of


def named(model: hf.HMM, inputs: Inputs) -> hf.HMM:
    """With the names of the columns that it was fitted to."""
    return model.with_columns(inputs.request.known_columns) if inputs.request.known_columns else model


def fit_arguments(form: Form, inputs: Inputs) -> dict[str, Any]:
    """Those that `fit` and `RecursiveEstimator` share, once the inputs have settled the form."""
    names = inputs.request.known_columns
    symbols = {names[at] if names else at: as_symbols(own.labels) for at, own in inputs.symbols.items()}
    arguments = form.arguments(inputs.family, names, inputs.keys)
    return arguments | {"symbols": (symbols or None) if form.families else next(iter(symbols.values()), None)}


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

    @property
    def _has_only_codes(self) -> bool:
        inputs = self._inputs
        return not inputs.keys and (inputs.family == "bernoulli" or len(inputs.symbols) == inputs.request.n_columns)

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
                    self._shelf = self.enter_context(Shelf(np.float32 if self._has_only_codes else np.float64))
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

        assert self._shelf is not None
        inputs = self._inputs
        self._shelf.length = self._n_rows
        if options.states is None and not (inputs.known_states and inputs.known_states.count):
            raise ValueError("the column of --known-states is empty, so --states must say how many there are")
        with self._shelf.mapped() as values:
            known = inputs.known_states
            others, codes = (values, values[:0]) if known is None else parted(values)
            y, covariates = split(others, inputs.keys)
            columns = values.reshape(len(values), -1).T
            if (n_observed := count_observed(y)) < (options.states or 1):
                raise ValueError(
                    f"the data has {n_observed} observed value(s), too few for {options.states or 1} states"
                )
            for position, symbols in inputs.symbols.items():
                # Sorted, so that the model does not depend on which label came first.
                code = {label: code for code, label in enumerate(as_symbols(symbols.labels))}
                _renumber(columns[position], np.arange(len(code)), np.array([code[label] for label in symbols.labels]))
            result = hf.fit(
                y,
                options.states,
                lengths=np.diff(np.concatenate([*self._starts, [len(values)]])),
                inputs=covariates,
                initial=options.initial,
                known_states=known and known.labels_at(codes),
                **fit_arguments(Form.of(options), inputs),
                prior=options.prior,
                unknown=options.unknown,
                restarts=options.restarts,
                rng=options.seed,
            )
            alphabets = alphabets_of(result.model)
            # Numbers were put aside as they came, but decoding takes their positions in the alphabet.
            for position in alphabets.keys() - inputs.symbols.keys():
                numbers = alphabets[position].labels
                _renumber(columns[position], np.array(numbers), np.arange(len(numbers)))
            inputs.symbols = alphabets
            if known is not None:
                known.match(result.model)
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
