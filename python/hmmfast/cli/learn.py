"""learn: recursive estimation in one pass, with a checkpoint from which a killed run goes on.

A checkpoint is the estimator's own file with one more field, which says how much of each input file it has seen.
"""

import json
import os
import time
import zlib
from argparse import Namespace
from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np

import hmmfast as hf
from hmmfast.cli.batches import Batch
from hmmfast.cli.commands import counted, inputs_of
from hmmfast.cli.covariates import split
from hmmfast.cli.form import Form
from hmmfast.cli.report import InputError, display_name, say
from hmmfast.cli.sources import ahead, is_pipe
from hmmfast.cli.symbols import Symbols
from hmmfast.cli.training import fit_arguments, named
from hmmfast.cli.values import shares_of
from hmmfast.cli.writers import output_file
from hmmfast.emissions.lookup import name_of
from hmmfast.storage import atomic_file, dumps, fields_of

_FIELD = "command_line"
_ROWS_AT_A_TIME = 1 << 18


class _Learner:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        self.inputs = inputs_of(options, None)
        self._form = Form.of(options)
        self.inputs.follows_pipes = True
        self.inputs.fixes_symbols = not self._form.is_simple
        self.estimator: Any = None
        self._files: dict[str, list[int]] = {}
        """For each file, the steps taken from it and their checksum."""
        self._coming: tuple[int, dict[str, list[int]]] = -1, {}
        """The entry for the update under way, and the `n_seen` at which it holds: a signal may come at any moment."""
        self._form_record: dict[str, Any] = {}
        """What a checkpoint keeps of a model with inputs or several families."""
        self._n_saved = 0
        self._due = 0.0
        if options.checkpoint is not None and os.path.exists(options.checkpoint):
            self._resume(options.checkpoint)

    def _resume(self, path: str) -> None:
        self.estimator = hf.load(path)
        options = self._options
        inputs = self.inputs
        if not isinstance(self.estimator, hf.RecursiveEstimator):
            raise ValueError(f"{path} is not a checkpoint of learn")
        with open(path, "rb") as file:
            record = json.load(file).get(_FIELD, {})
        fields = fields_of(self.estimator)
        settings = fields["settings"]
        start = settings["start"]
        form = self._form
        given = {"states": options.states, "memory": options.memory, **form.stays, **form.options._asdict()}
        stored = {name: settings.get(name) for name in given}
        stored["states"] = start if isinstance(start, int) else start.n_states
        # With inputs or several families, the first rows have settled the whole form.
        template = fields.get("template") if isinstance(start, int) else start
        if template is not None and not template.core.reader.inputs.keys and len(shares_of(template)) == 1:
            template = None
        if not record:  # saved from Python
            model = template or self.estimator.model
            record = {"family": name_of(model.emission), "n_columns": model.core.reader.n_columns}
            record |= {"symbols": getattr(model.emission, "symbols", None), "columns": model.columns or ()}
        if template is None or "form" in record:
            given |= self._spelt_form()
            stored |= {"family": record["family"], "on": None, "rates": None} | record.get("form", {})
        for name, value in stored.items():
            if given[name] not in (None, False, value):
                raise ValueError(
                    f"--{name.replace('_', '-')} is {given[name]}, but the checkpoint {path} has {value}: "
                    "give the same options, or another checkpoint to start afresh"
                )
        self._files = record.get("files", {})
        self._n_saved = self.estimator.n_seen
        if template is None:
            self._read_as_before(record, grows=settings["symbols"] is None and isinstance(start, int))
        else:
            inputs.request.inputs = record.get("inputs", ())
            inputs.read_for(template.with_columns(record["columns"] or None))
        self._form_record = {name: record[name] for name in ("form", "inputs") if name in record}
        say(f"resuming from {path}, after {self._n_saved:,} observations")

    def _read_as_before(self, record: dict[str, Any], grows: bool) -> None:
        """For one family without inputs."""
        inputs = self.inputs
        symbols = record["symbols"]
        if grows and symbols and not isinstance(symbols[0], str):
            symbols = None  # the estimator keeps an alphabet of numbers itself
        if symbols is not None:
            inputs.symbols = {0: Symbols(symbols, grows)}
        inputs.family = record["family"]
        inputs.request.as_text = symbols is not None
        inputs.request.n_columns, inputs.request.known_columns = record["n_columns"], record["columns"]

    def _spelt_form(self) -> dict[str, Any]:
        """As the options have it."""
        form = self._form
        families = " ".join(f"{','.join(columns)}={name}" for columns, name in form.families)
        on = " ".join(f"{parameter}={','.join(columns)}" for parameter, columns in sorted(form.on.items()))
        return {"family": families or form.family, "on": on or None, "rates": form.time and f"over {form.time}"}

    def _account(self) -> None:
        if self.estimator is not None and self.estimator.n_seen == self._coming[0]:
            self._files |= self._coming[1]

    def save(self, is_last: bool = False) -> None:
        path = self._options.checkpoint
        started = time.monotonic()
        if path is None or self.estimator is None or self.estimator.n_seen == self._n_saved:
            return
        if is_last or started >= self._due:
            self._account()
            record: dict[str, Any] = {"files": self._files, "columns": self.inputs.request.known_columns}
            record |= {"family": self.inputs.family, "n_columns": self.inputs.request.n_columns}
            symbols = self.inputs.symbols.get(0)
            record |= {"symbols": symbols and list(symbols.labels), **self._form_record}
            with atomic_file(path) as file:
                file.write(dumps(self.estimator, **{_FIELD: record}))
            self._n_saved = self.estimator.n_seen
            self._due = started + max(self._options.every, 5 * (time.monotonic() - started))

    def _new_estimator(self) -> hf.RecursiveEstimator:
        inputs = self.inputs
        arguments = fit_arguments(self._form, inputs)
        if self._form.is_simple:
            symbols = inputs.symbols.get(0)
            arguments["symbols"] = None if symbols is None or symbols.grows else "".join(map(str, symbols.labels))
        else:
            spelt = self._spelt_form()
            self._form_record = {"form": spelt | {"family": spelt["family"] or inputs.family}}
            self._form_record["inputs"] = self._form.inputs
        return hf.RecursiveEstimator(self._options.states, memory=self._options.memory, **arguments)

    def _update(self, batch: Batch, continues: bool) -> None:
        self.estimator = self.estimator or self._new_estimator()
        y, covariates = split(batch.values, self.inputs.keys)
        # The estimator takes codes for text whose alphabet it has been given, and otherwise the labels themselves.
        for position, symbols in self.inputs.symbols.items():
            if symbols.grows or not symbols.are_text:
                labels = np.array([*symbols.labels, None], object if symbols.grows else np.float64)
                columns = y.reshape(len(y), -1).astype(labels.dtype)
                codes = np.nan_to_num(columns[:, position].astype(np.float64), nan=-1)
                columns[:, position] = labels[codes.astype(np.intp)]
                y = columns.reshape(y.shape)
        self.estimator.update(y, None if continues else batch.lengths, inputs=covariates)

    def read(self, path: str) -> None:
        """A file is taken up where the checkpoint left it. A pipe goes on with the sequence that it was feeding."""
        key = None if is_pipe(path) else os.path.realpath(path)
        n_known, known_checksum = self._files.get(key or "", (0, 0))
        n_read = 0
        checksum = 0
        with closing(ahead(self.inputs.batches(path), 1, self.save)) as batches:
            for batch in batches:
                for part in _parts(batch, n_known - n_read):
                    continues = part.start > 0 or (key is None and n_read == 0 and len(self.inputs.paths) == 1)
                    n_read += len(part.values)
                    checksum = zlib.crc32(np.ascontiguousarray(part.values, np.float64).data, checksum) if key else 0
                    if n_read == n_known and checksum != known_checksum:
                        raise _changed(n_known)
                    if n_read > n_known:
                        n_seen = len(part.values) + (self.estimator.n_seen if self.estimator else 0)
                        self._coming = n_seen, {key: [n_read, checksum]} if key else {}
                        self._update(part, continues and len(part.names) == 1)
                        self._account()
                        self.save()
        if n_read < n_known:
            raise _changed(n_known)


def _changed(n_known: int) -> InputError:
    return InputError(
        f"its first {n_known:,} observations are not those that the checkpoint took from it; to learn from it as "
        "new data, give it another name or send it down a pipe"
    )


def _parts(batch: Batch, n_known: int) -> list[Batch]:
    """Short enough to save often, and cut after `n_known` rows. One that begins within a sequence stays in it."""
    total = len(batch.values)
    edges = {min(max(n_known, 0), total), *range(0, total, _ROWS_AT_A_TIME)} - {total}
    edges |= {int(batch.bounds[batch.bounds.searchsorted(edge, side="right")]) for edge in edges}
    return [batch.rows(first, end) for first, end in pairwise(sorted(edges | {total}))]


def learn(options: Namespace) -> int:
    for target in (options.output, options.checkpoint):
        if target not in (None, "-") and (os.path.isdir(target) or not _has_writable_folder(target)):
            raise ValueError(f"{target} cannot be written: it must name a file in a folder that you may write to")
    learner = _Learner(options)
    inputs = learner.inputs
    status = 0
    try:
        with counted(inputs, "learn"):
            for path in inputs.paths:
                learner.read(path)
    except InputError as error:
        raise ValueError(error.about(display_name(path))) from None
    except KeyboardInterrupt:
        # That is how an endless pipe ends, so the estimate so far is the result.
        if learner.estimator is None or not any(map(is_pipe, inputs.paths)):
            raise
        say(f"stopped after {learner.estimator.n_seen:,} observations")
        status = 130
    finally:
        learner.save(is_last=True)
    model = named(learner.estimator.model, inputs)
    with output_file(options.output) as file:
        file.write(dumps(model))
    return status


def _has_writable_folder(path: str) -> bool:
    return is_pipe(path) or os.access(os.path.dirname(os.path.realpath(path)), os.W_OK)
