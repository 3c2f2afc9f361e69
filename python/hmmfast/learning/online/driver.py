"""How a recursive estimator gets from one moment to the next: its warm-up, its refits, and its method in between."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmfast._data.excerpts import count_terms
from hmmfast._data.frames import Names, names_in, picked
from hmmfast._data.inputs import NO_INPUTS
from hmmfast._data.past import Past
from hmmfast._data.reader import with_bare_inputs
from hmmfast._data.roles import Given, roles_in
from hmmfast._data.sequences import Sequences, as_chunk
from hmmfast._data.symbols import count_symbols
from hmmfast._inference.failures import first_impossible
from hmmfast._inference.gaps.bridge import readable
from hmmfast._inference.gaps.online import Outputs
from hmmfast._util.checks import Floats, Integers
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.densities import check_observations
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.learning.batch.training import check_magnitude, check_training
from hmmfast.learning.online import warmup
from hmmfast.learning.online.inferred_emission import InferredEmission, first_new_symbol, widened
from hmmfast.learning.online.method import Method, Seen, State
from hmmfast.learning.online.revival import Moment, Watch, Watcher, can_revive
from hmmfast.learning.online.self_tuning import SelfTuning, self_tuning_method
from hmmfast.learning.scores import starts_within
from hmmfast.model import HMM
from hmmfast.transitions.stays import SPARE_WINDOWS

_LONGEST_PIECE = 1 << 20
_TAILS_FROM = 8192  # steps
_WINDOW_CHECKS = 8192  # steps apart


class Progress(NamedTuple):
    """One moment. An update replaces it whole, so that readers need no lock and an error loses nothing."""

    method: Method | None
    """None until the first fit."""
    state: State
    form: InferredEmission | None
    """None if a start model was given."""
    buffer: warmup.Buffer | None
    """None once the warm-up is over."""
    seen: Seen
    position: int = 0
    """Within the current sequence."""
    n_records: int = 0
    names: Names | None = None
    """Of the columns."""
    recent: Floats = NO_INPUTS.nothing_recent()
    """The lags of the next observation."""
    watch: Watch | None = None
    """None during the warm-up, and for a model whose states are not to be moved."""


class Driver:
    def __init__(self, n_states: int, method_name: str, memory: float) -> None:
        self.n_states = n_states
        self.method_name = method_name
        self.memory = memory
        self._plan = warmup.Plan(n_states, memory)
        self._watcher = Watcher(self._plan, memory)

    def watched(self, progress: Progress, has_spare: bool = False) -> Progress:
        """With a watch that starts now. A given model keeps the meaning of its states, unless it is to track."""
        method = progress.method
        is_ours = progress.buffer is None and (progress.form is not None or self.memory < np.inf)
        if not (is_ours and isinstance(method, SelfTuning) and can_revive(method.start)):
            return progress
        return progress._replace(watch=self._watcher.opened(_moment(progress), has_spare))

    def running(self, progress: Progress) -> tuple[Method, State]:
        assert progress.method is not None
        return progress.method, progress.state

    def model_at(self, progress: Progress) -> HMM:
        """The recursion's own estimate."""
        method, state = self.running(progress)
        model = method.estimate(state)
        model = model if progress.form is None else progress.form.labelled(model)
        return model if model.columns == progress.names else model.with_columns(progress.names)

    def read(self, progress: Progress, chunk: Any, given: Given) -> tuple[Progress, Sequences]:
        """The chunk as numbers, and the progress with what it shows of the columns and the alphabet."""
        form = progress.form
        had_columns = form is None or form.columns is not None
        if form is not None and not form.is_settled:
            chunk = picked(chunk, None)
            chunk, inputs = (
                with_bare_inputs(as_chunk(chunk, None), given.inputs)
                if not form.request.is_simple
                else (chunk, given.inputs)
            )
            form = form.settled_by(chunk, given._replace(inputs=inputs))
            if not form.is_settled:
                return progress, Sequences(np.empty(0))
            names = None if form.template is None else form.template.columns
            progress = progress._replace(recent=form.inputs.nothing_recent(), names=names)
        model = self.running(progress)[0].start if form is None else form.template
        reader = None if model is None else model.core.reader
        if reader is not None and reader.inputs.keys:
            chunk, inputs = with_bare_inputs(as_chunk(chunk, reader.n_columns), given.inputs)
            given = given._replace(inputs=inputs)
        roles = roles_in(chunk, given, () if reader is None else reader.sources, progress.names)
        names = progress.names or (None if type(roles.y) is np.ndarray else names_in(roles.y))
        observed = picked(roles.y, names)
        if form is None:
            assert reader is not None
            data = reader._replace(inputs=NO_INPUTS, names=None).chunk(observed, roles.lengths)
            attach = reader.inputs.attach_to_chunk
        else:
            with _naming_the_alphabet(form):
                data, form = form.read(observed, roles.lengths)
            attach = form.inputs.attach_to_chunk
        data, recent = attach(roles.arranged(data), progress.recent, progress.seen.n_steps == 0)
        if form is not None and len(data.values) and (progress.buffer is not None or form.grows):
            with _naming_the_alphabet(form):
                check_training(form.example(count_symbols(data.values) if form.grows else 0), data)
            check_magnitude(data)
        if form is not None and form.columns is not None and not had_columns:
            progress = progress._replace(buffer=warmup.Buffer.empty(form.columns))
        return progress._replace(form=form, recent=recent, names=names if len(data.values) else progress.names), data

    def prepared(self, progress: Progress, values: NDArray[Any]) -> tuple[Progress, int]:
        """Make room if the first of `values` is a new symbol, and count those that can be taken in one piece."""
        method, state, form, buffer, *_ = progress
        count = min(len(values), _LONGEST_PIECE)
        if buffer is not None:
            count = min(count, self._plan.next_fit(buffer.length) - buffer.length)
        if progress.watch is not None:
            count = min(count, progress.watch.due - progress.seen.n_steps)
        if form is not None and form.grows and isinstance(method, SelfTuning):
            n_symbols = len(method.start.core.family.table())
            if values[0].item() >= n_symbols:
                n_symbols = int(values[0].item()) + 1
                visits = method.worth(state)
                model = widened(method.estimate(state), n_symbols, visits)
                method = self_tuning_method(self.method_name, model, self.memory, visits, method.name == "newton")
                carried = {name: state[name] for name in ("filter", "n_sequences")}
                progress = progress._replace(method=method, state=method.first_state | carried)
                if (watch := progress.watch) is not None:
                    anchor = watch.anchor._replace(model=widened(watch.anchor.model, n_symbols, watch.anchor.visits))
                    progress = progress._replace(watch=watch._replace(anchor=anchor))
            count = first_new_symbol(values[:count], n_symbols)
        if method is not None and method.start.durations is not None:
            n_since = progress.seen.n_steps % _WINDOW_CHECKS
            progress = progress if n_since else self._with_a_window_that_fits(progress)
            count = min(count, _WINDOW_CHECKS - n_since)
        return progress, count

    def _with_a_window_that_fits(self, progress: Progress) -> Progress:
        """A method's window of durations has room to spare, but the stays may outgrow it."""
        model, visits, _ = _moment(progress)
        method, state = self.running(progress)
        if model.core.stay_laws.window <= SPARE_WINDOWS * method.start.core.stay_laws.window:
            return progress
        method = self_tuning_method(method.name, model, self.memory, visits)
        n_more = len(method.first_state["filter"]) - len(state["filter"])
        vector = np.insert(state["filter"], -4, np.zeros(n_more))  # before the log-likelihood
        carried = {name: state[name] for name in ("floors", "tails", "n_sequences")}
        return progress._replace(method=method, state=method.first_state | carried | {"filter": vector})

    def advanced(
        self, progress: Progress, values: NDArray[Any], starts: Integers, outputs: Outputs, workers: int
    ) -> tuple[Progress | None, Floats]:
        """Take a prepared piece, as Method.advance does. None stands for the next progress if it is impossible."""
        method, state, _, buffer, seen, position, *_ = progress
        if method is None:
            outputs.filtered[:] = 1 / self.n_states
            outputs.log_scores[:] = 0
            parts = np.zeros(len(starts) + 1)
        else:
            state, parts = method.advance(state, values, starts, outputs)
            if parts.min() == -np.inf:
                return None, parts
        inputs = self.running(progress)[0].start.core.reader.inputs if progress.form is None else progress.form.inputs
        progress = progress._replace(
            state=state,
            buffer=buffer and buffer.extended(values, starts),
            seen=seen.with_rows(values, bool(inputs.keys)),
            position=len(values) - int(starts[-1]) if len(starts) else position + len(values),
        )
        if buffer is not None and buffer.length + len(values) == self._plan.next_fit(buffer.length):
            return self._refitted(progress, workers), parts
        if (watch := progress.watch) is not None:
            if watch.buffer is not None:
                watch = watch._replace(buffer=watch.buffer.extended(values, starts))
            progress = progress._replace(watch=watch)
            if watch.due == progress.seen.n_steps:
                progress = self._checked(progress, watch, workers)
        return progress, parts

    def _checked(self, progress: Progress, watch: Watch, workers: int) -> Progress:
        following, better = self._watcher.checked(watch, _moment(progress), workers)
        if better is not None:
            assert progress.method is not None and watch.buffer is not None
            method = self_tuning_method(progress.method.name, better.model, self.memory, better.visits)
            n_sequences = progress.state["n_sequences"].item()
            progress = _restarted(progress, method, better.floors, watch.buffer, n_sequences)
        return progress._replace(watch=following)

    def _refitted(self, progress: Progress, workers: int) -> Progress:
        """Start the recursion again, from a batch fit to the buffer."""
        method, state, form, buffer, *_ = progress
        assert form is not None and buffer is not None
        example = form.example(count_symbols(buffer.values) if form.grows else 0)
        if count_terms(buffer.sequences(), form.inputs, example.n_conditioned) == 0:
            return progress._replace(buffer=warmup.Buffer.empty(buffer.storage.shape[1:]))
        if buffer.length >= self._plan.shortest and buffer.is_idle():
            # One value gives no scale to fit by. Some of it is kept, so that it gets a state if there is one to spare.
            return progress._replace(buffer=buffer.tail(self._plan.shortest // 2))
        current = None if method is None else method.estimate(state)
        fitted = warmup.refit(buffer, example, form.chain, self.n_states, self._plan, current, workers)
        n_idle = progress.seen.n_steps - int(progress.seen.n_missing.max()) - buffer.length
        model, visits, floors = warmup.with_idle_steps(fitted.start, buffer, n_idle)
        method = self_tuning_method(self.method_name, model, self.memory, visits, fitted.is_ambiguous)
        progress = _restarted(progress, method, floors, buffer, max(len(buffer.starts), 1.0))
        return self.watched(progress._replace(buffer=None), fitted.has_spare) if fitted.is_final else progress

    def failure(self, progress: Progress, data: Sequences, rows: slice, starts: Integers) -> ImpossibleSequenceError:
        """For the piece of `data` that `advanced` could not take."""
        method, state = self.running(progress)
        check_observations(method.start.core.family, data)

        def advance(before: tuple[State, int], part: NDArray[Any]) -> tuple[State, int] | None:
            end = before[1] + len(part)
            outputs = Outputs.empty(len(part), self.n_states)
            after, parts = method.advance(before[0], part, starts_within(starts, before[1], end), outputs)
            return None if parts.min() == -np.inf else (after, end)

        offset = first_impossible(advance, (state, 0), data.values[rows])
        if data.offsets is None:
            return ImpossibleSequenceError(0, progress.position + offset)
        sequence = int(data.offsets.searchsorted(rows.start + offset, side="right")) - 1
        return ImpossibleSequenceError(sequence, rows.start + offset - int(data.offsets[sequence]))


@contextmanager
def _naming_the_alphabet(form: InferredEmission) -> Iterator[None]:
    """An error may come from a symbol that the first chunk lacked."""
    try:
        yield
    except ValueError as error:
        parts = [] if form.template is None else form.template.core.family.parts()
        if form.request.symbols is None and any(isinstance(part, Categorical) for part, _ in parts):
            error.add_note("This model took its symbols from the first chunk. If more may come, list them in symbols=.")
        raise


def _moment(progress: Progress) -> Moment:
    method = progress.method
    state = progress.state
    assert isinstance(method, SelfTuning)
    return Moment(method.estimate(state), method.worth(state), progress.seen.n_steps)


def _restarted(
    progress: Progress, method: SelfTuning, floors: Floats, buffer: warmup.Buffer, n_sequences: float
) -> Progress:
    """With a new method, whose filter has caught up on the end of the buffer."""
    state = method.state_after(buffer.values[-_TAILS_FROM:], floors) | {"n_sequences": np.array([[n_sequences]])}
    recent = buffer.values[max(buffer.length - 1024, int(buffer.starts.max(initial=0))) :]
    core = method.start.core
    kernel, recent, past = readable(core, Sequences(recent))
    chain = method.filter_chain()
    caught_up, log_likelihood = filtering.resume(chain, kernel, recent, state["filter"], n_ahead=core.n_ahead)
    if core.n_lags:
        state["past"] = past if log_likelihood > -np.inf else Past.ending_with(past.values, len(progress.recent))
    if log_likelihood > -np.inf:  # a stray that the fit passed over can overflow
        state["filter"] = caught_up
    if core.n_ahead:
        held, log_likelihood = method.holding(state, recent[-1:], len(recent) == 1, Outputs.empty(1, core.n_states))
        state = held if log_likelihood > -np.inf else state
    return progress._replace(method=method, state=state)
