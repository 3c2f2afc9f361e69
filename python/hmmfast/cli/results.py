"""Inputs decoded into the outputs. What fails, an input or a sequence, leaves nothing of itself in them."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import hmmfast as hf
from hmmfast.cli.batches import Batch, pieces
from hmmfast.cli.decoding import Kind, Reading, Stages
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.outputs import Output, Part, StateNames, picture_outputs, result_output
from hmmfast.cli.report import InputError, display_name, say, shown
from hmmfast.cli.spool import Spool
from hmmfast.cli.writers import format_of, output_file

_HELD_BYTES = 1 << 20

Piece = tuple[Batch, bool]
"""With whether its last sequence ends there."""
Result = tuple[int, Part]
"""With the position of the output that is to write it."""


@contextmanager
def _flushed_together(files: list[IO[bytes]]) -> Iterator[None]:
    """So that a full disk shows before the first of them is put in place."""
    yield
    for file in files:
        file.flush()


def _held(results: Iterable[Result]) -> Iterator[Result]:
    """None is given until all have been made without an error."""
    with Spool[Result](_HELD_BYTES) as waiting:
        for result in results:
            waiting.append(result, result[1].nbytes)
        yield from waiting


class Results:
    """Opens the outputs before any work is done, so that a bad name is known at once."""

    def __init__(self, options: Namespace, inputs: Inputs, stack: ExitStack) -> None:
        form = options.format or format_of(options.output)
        posterior_form = options.posteriors and format_of(options.posteriors)
        if posterior_form == "bed" or (form == "bed" and options.steps):
            raise ValueError("BED holds segments only: use .csv, .tsv, .parquet or .npy for a row to each step")
        files = {"output": stack.enter_context(output_file(options.output, is_bed=form == "bed"))}
        for name in ("posteriors", "plot"):
            if path := getattr(options, name):
                files[name] = stack.enter_context(output_file(path))
        stack.enter_context(_flushed_together(list(files.values())))
        self._states = StateNames()
        states = stack.enter_context(result_output(files["output"], form, options.steps, self._states, False))
        self._outputs: list[tuple[Kind, Output]] = [(Kind.STATES, states)]
        if options.posteriors:
            laws = stack.enter_context(result_output(files["posteriors"], posterior_form, True, self._states, True))
            self._outputs.append((Kind.POSTERIORS, laws))
        if options.plot:
            series, colours = stack.enter_context(picture_outputs(files["plot"], options.plot, inputs, self._states))
            self._outputs += [(Kind.OBSERVATIONS, series), (Kind.STATES, colours)]
        self._inputs = inputs
        self._rule = options.rule
        self.n_impossible = 0
        """Of the sequences that have been reported and left out."""

    def add(self, model: hf.HMM, path: str, batches: Iterable[Batch]) -> None:
        """One input. Among several, its results wait until all of it is known to be sound."""
        self._states.adopt(model)
        is_alone = len(self._inputs.paths) == 1
        if not is_alone:
            batches = map(_with_text_labels, batches)
        results = self._of_input(model, path, batches)
        for position, part in results if is_alone else _held(results):
            self._outputs[position][1].write(part)

    def _of_input(self, model: hf.HMM, path: str, batches: Iterable[Batch]) -> Iterator[Result]:
        n_sequences = 0
        n_earlier = self.n_impossible
        with ExitStack() as cleanup:
            stages = Stages(Reading(model, self._inputs), self._rule, {kind for kind, _ in self._outputs}, cleanup)
            remaining = pieces(batches)
            for piece, ends in remaining:
                n_sequences += len(piece.names)
                yield from self._of_sequences(stages, path, _Span(piece, ends, remaining))
        if self.n_impossible - n_earlier == n_sequences:
            raise InputError("none of its sequences is possible under the model")

    def _of_sequences(self, stages: Stages, path: str, span: "_Span") -> Iterator[Result]:
        """Of a piece of whole sequences, or of all the pieces of one long sequence."""
        first = span.first
        has_others = path not in self._inputs.single_sequences
        results = (
            (position, part)
            for piece, ends in span
            for kind, batch in stages(piece, ends)
            for position, (wanted, output) in enumerate(self._outputs)
            if wanted is kind
            for part in output.prepare(batch)
        )
        try:
            yield from _held(results) if has_others and not span.is_one_piece else results
        except hf.ImpossibleSequenceError as error:
            if len(first.names) > 1:
                middle = int(first.bounds[len(first.names) // 2])
                for half in (first.rows(0, middle), first.rows(middle, len(first.values))):
                    yield from self._of_sequences(stages, path, _Span(half, True, iter(())))
                return
            fault = InputError(
                "the model gives this observation probability zero, after those before it",
                f"index {error.index} of sequence {shown(first.names[0])}",
            )
            if not has_others:
                raise fault from None
            say(f"error: {fault.about(display_name(path))}")
            self.n_impossible += 1
            n_steps = span.skip_to_end()
            for position, (_, output) in enumerate(self._outputs):
                yield from ((position, part) for part in output.stand_in(n_steps))


class _Span:
    """The pieces from one that begins a sequence to the next that ends one. They can be gone through once."""

    def __init__(self, first: Batch, ends: bool, rest: Iterator[Piece]) -> None:
        self.first = first
        self.is_one_piece = ends
        self._rest = rest
        self._has_ended = ends
        self._n_steps = len(first.values)

    def __iter__(self) -> Iterator[Piece]:
        yield self.first, self.is_one_piece
        while not self._has_ended:
            yield self._next()

    def _next(self) -> Piece:
        piece, self._has_ended = next(self._rest)
        self._n_steps += len(piece.values)
        return piece, self._has_ended

    def skip_to_end(self) -> int:
        """Returns the number of steps in all."""
        while not self._has_ended:
            self._next()
        return self._n_steps


def _with_text_labels(batch: Batch) -> Batch:
    """Files of different formats may hold their labels as different types."""
    if batch.labels is None or batch.labels.type == "string":
        return batch
    return batch._replace(labels=batch.labels.cast("string"))
