"""Estimation in one pass, an observation at a time."""

import threading
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore import filter as filtering
from hmmfast._checks import MAX_LEARNED_STATES, Floats, Integers, one_of, real_number, whole_number, worker_count
from hmmfast._failures import check_observations, first_impossible
from hmmfast._frames import Names, names_in, picked
from hmmfast._sequences import Sequences, as_chunk
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.learning import warmup
from hmmfast.learning.gradient import Domain, Gain, Gradient, checked_scheme
from hmmfast.learning.method import Method, Seen, State
from hmmfast.learning.rebuilding import ParametricGradient, ParametricNewton
from hmmfast.learning.scores import NO_STARTS, starts_within
from hmmfast.learning.training import Symbols, count_observed, count_symbols
from hmmfast.learning.unaided import Form, first_new_symbol, widened
from hmmfast.learning.working import Working, working_method
from hmmfast.model import HMM, checked_model
from hmmfast.parametric import ParametricHMM
from hmmfast.results import UpdateResult
from hmmfast.storage import Storable, stored_array

_LONGEST_PIECE = 1 << 20


class Trace(NamedTuple):
    steps: Integers
    """`n_seen` at each record."""
    parameters: Floats
    """(records, r). Records from before an alphabet last grew are left out."""


class _Progress(NamedTuple):
    """Replaced whole by each update, so that readers need no lock and an error loses nothing."""

    method: Method | None
    state: State
    form: Form | None
    buffer: warmup.Buffer | None
    seen: Seen
    position: int = 0
    """Within the current sequence."""
    n_records: int = 0
    names: Names | None = None
    """Of the columns."""


class RecursiveEstimator(Storable):
    """Recursive maximum likelihood: the parameters move as each observation is filtered.

    The result is the same, bit for bit, however the data is cut into chunks, and an update that raises changes
    nothing. It pickles, and `save` writes a checkpoint that `hmmfast.load` resumes exactly.

    Parameters
    ----------
    start : int or HMM
        A number of states, or a model to start from, which counts for 1,000 observations and keeps its zeros. Given
        a number, it fits the first 8,192 to 131,072 observations in batch, and answers provisionally until then.
    family, shared_variance, symbols
        With a number of states, as for `fit`; the default family is Gaussian.
    method : "auto", "newton", "blocks" or "gradient"
        Gauss-Newton steps on the score; stepwise EM on blocks, which costs less for many states; or the paper's plain
        algorithm. "auto" picks one of the first two by the model's size.
    memory : float, optional
        Follow drifting parameters, with about this many steps behind the estimate.
    trace : int or bool
        Record the parameters every so many steps (100 for True), in `trace`.
    gain, domain, max_step, on_exit
        For "gradient" only. A step that leaves the `Domain`, or is longer than `max_step`, is cut back to it
        ("project", the default), ends the learning ("stop") or sends it back to the start ("reset").
    """

    def __init__(
        self,
        start: int | HMM,
        family: str | None = None,
        *,
        method: str = "auto",
        memory: float | None = None,
        shared_variance: bool = False,
        symbols: Symbols = None,
        trace: int | bool = False,
        gain: Gain | None = None,
        domain: Domain | None = None,
        max_step: float | None = None,
        on_exit: str | None = None,
    ) -> None:
        self._name = one_of("method", method, ("auto", "newton", "blocks", "gradient"))
        self._memory = np.inf if memory is None else real_number("memory", memory, above=1)
        self._trace_every = 100 * trace if isinstance(trace, bool) else whole_number("trace", trace, 0)
        scheme = {"gain": gain, "domain": domain, "max_step": max_step, "on_exit": on_exit}
        if method != "gradient" and any(value is not None for value in scheme.values()):
            raise ValueError(f"{', '.join(scheme)} are for method='gradient'; {method!r} sets its own steps")
        if method == "gradient" and (memory is not None or not isinstance(start, HMM)):
            raise ValueError("method='gradient' needs a start model, and takes a gain in place of memory")
        nothing = Seen(0, np.zeros(1, np.int64))
        if isinstance(start, HMM):
            if (
                shared_variance
                or symbols is not None
                or str(family).lower() not in ("none", type(start.emission).__name__.lower())
            ):
                raise ValueError("family, shared_variance and symbols go with a number of states: a model has its own")
            self._n_states, first = start.n_states, self._method_from(start, scheme)
            self._progress = _Progress(first, first.first_state, None, None, nothing, names=start.columns)
        else:
            self._n_states = start = whole_number("start (a model or a number of states)", start, 1, MAX_LEARNED_STATES)
            form = Form(family or ("gaussian" if symbols is None else "categorical"), bool(shared_variance), symbols)
            symbols, empty = form.symbols, warmup.Buffer(np.empty(0), 0, NO_STARTS)
            self._progress = _Progress(None, {}, form, empty, nothing)
        self._plan, self._lock = warmup.Plan(self._n_states, self._memory), threading.Lock()
        self._records: list[tuple[int, Floats]] = []
        self._settings: dict[str, Any] = {
            "start": start,
            "family": family,
            "method": method,
            "memory": memory,
            **scheme,
        }
        self._settings |= {"shared_variance": shared_variance, "symbols": symbols, "trace": trace}

    def _method_from(self, start: HMM, scheme: dict[str, Any]) -> Method:
        if not isinstance(start, ParametricHMM):
            if self._name == "gradient":
                return Gradient(start, checked_scheme(**scheme))
            return working_method(self._name, start, self._memory)
        if self._name == "blocks":
            raise ValueError("method='blocks' needs an M-step, which a ParametricHMM does not have")
        if self._name == "gradient":
            return ParametricGradient(start, checked_scheme(**scheme))
        return ParametricNewton(start, self._memory)

    def _fields(self) -> dict[str, Any]:
        method, state, form, buffer, seen, position, n_records, names = self._progress
        fields = {
            "settings": self._settings,
            "state": state,
            "position": position,
            "records": self._records[:n_records],
        }
        fields |= {"n_seen": seen.n_steps, "n_missing": seen.n_missing, "names": names}
        if form is not None:
            fields |= {"columns": form.columns, "labels": form.labels}
            fields["fitted"] = (
                None if method is None else {"name": method.name, "start": method.start, "visits": method.visits}
            )
            fields["buffer"] = None if buffer is None else {"values": buffer.values, "starts": buffer.starts}
        return fields

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        self = cls(**fields["settings"])
        method, _, form, buffer, *_ = self._progress
        if form is not None:
            columns = (
                None if fields["columns"] is None else tuple(whole_number("columns", d, 1) for d in fields["columns"])
            )
            form, buffer = Form(form.family, form.shared_variance, form.symbols, columns, tuple(fields["labels"])), None
            if (fitted := fields["fitted"]) is not None:
                visits = stored_array("visits", fitted["visits"], (self._n_states + 1,))
                method = working_method(fitted["name"], checked_model(fitted["start"]), self._memory, visits)
            if (stored := fields["buffer"]) is not None or method is None:
                values = stored_array("values", stored["values"], (len(stored["values"]), *(columns or ())))
                buffer = warmup.Buffer(values, len(values), stored_array("starts", stored["starts"], (-1,), np.int64))
        seen = Seen(
            whole_number("n_seen", fields["n_seen"], 0), stored_array("n_missing", fields["n_missing"], (-1,), np.int64)
        )
        self._records = [(int(step), np.array(theta, np.float64)) for step, theta in fields["records"]]
        state = {} if method is None else method.restored(fields["state"])
        position = whole_number("position", fields["position"], 0)
        names = tuple(fields["names"]) if fields.get("names") else None
        self._progress = _Progress(method, state, form, buffer, seen, position, len(self._records), names)
        return self

    def __repr__(self) -> str:
        stage = ", warming up" * self.is_warming_up
        return f"RecursiveEstimator({self._n_states} states, method={self._name!r}, n_seen={self.n_seen}{stage})"

    @property
    def n_seen(self) -> int:
        return self._progress.seen.n_steps

    @property
    def is_warming_up(self) -> bool:
        """While this is true the answers are provisional, and the states may yet be renumbered."""
        return self._progress.buffer is not None

    @property
    def n_exits(self) -> int:
        """How often method="gradient" has met its domain or its step bound."""
        return int(self._progress.state.get("exits", [[0]])[0][0])

    @property
    def first_exit(self) -> int | None:
        """`n_seen` when it first did."""
        return int(self._progress.state["exits"][0, 1]) if self.n_exits else None

    @property
    def model(self) -> HMM:
        """The estimate so far."""
        return self._model_at(self._progress)

    def _running(self, progress: _Progress) -> tuple[Method, State]:
        """Before the first fit, one is made for the occasion."""
        if progress.method is None:
            progress = self._refitted(progress, 1)
        if progress.method is None:
            raise ValueError("there is no estimate yet, since no observation has been seen")
        return progress.method, progress.state

    def _model_at(self, progress: _Progress) -> HMM:
        method, state = self._running(progress)
        model = method.estimate(state)
        model = model if progress.form is None else progress.form.labelled(model)
        return model if model.columns == progress.names else model.with_columns(progress.names)

    def standard_errors(self) -> Floats:
        """Of the estimate itself, in the order of `model.parameters`. They allow for the gain and for `memory`."""
        progress = self._progress
        method, state = self._running(progress)
        errors = method.standard_errors(state, progress.seen)
        if isinstance(method.start, ParametricHMM):
            return errors
        if progress.form is not None:
            errors[self._n_states : -1] = errors[self._n_states : -1][
                progress.form.order(len(errors) - self._n_states - 1)
            ]
        return errors.ravel()[self._model_at(progress)._parameters.slots]

    @property
    def trace(self) -> Trace:
        if not self._trace_every:
            raise ValueError("the estimator keeps a trace only if it is made with trace=")
        records = self._records[: self._progress.n_records]
        size = len(records[-1][1]) if records else 0
        records = [record for record in records if len(record[1]) == size]
        parameters = np.reshape([theta for _, theta in records], (len(records), size))
        return Trace(np.array([step for step, _ in records], np.int64), parameters)

    def update(self, chunk: Any, lengths: ArrayLike | None = None, *, workers: int | None = None) -> UpdateResult:
        """Take any number of observations, or one bare one, which continue the current sequence.

        With `lengths`, or as a list of arrays, each sequence starts afresh. The result is causal: each observation
        is judged by the estimate that held before it. With no estimate yet, the filter is uniform and the
        log-likelihood zero. `workers` serves the warm-up's fits.
        """
        n_workers = worker_count(workers)
        with self._lock:
            progress = self._progress
            names = progress.names or (None if type(chunk) is np.ndarray else names_in(chunk))
            data, progress = self._read(picked(chunk, names), lengths, progress)
            if names is not progress.names and len(data.values):
                progress = progress._replace(names=names)
            values, filtered = data.values, np.empty((len(data.values), self._n_states))
            # Entry 0 is for rows that continue a sequence, and the others for the sequences that begin here.
            continues = data.offsets is None and progress.seen.n_steps > 0
            starts = NO_STARTS if continues else data.starts
            totals, first = np.zeros(len(starts) + 1), 0
            del self._records[progress.n_records :]
            while first < len(values):
                progress, end = self._prepared(progress, values, first)
                piece = values[first:end], starts_within(starts, first, end)
                after, parts = self._advanced(progress, *piece, filtered[first:end], n_workers)
                totals[starts.searchsorted(first) :][: len(parts)] += parts
                if after is None:
                    raise self._failure(progress, data, first, *piece)
                progress, first = after, end
            self._progress = progress
        if data.offsets is None:
            return UpdateResult(data, float(totals.sum()), filtered)
        log_likelihoods = np.zeros(len(data.offsets) - 1)
        log_likelihoods[np.diff(data.offsets) > 0] = totals[1:]
        return UpdateResult(data, log_likelihoods, filtered)

    def _read(self, chunk: Any, lengths: ArrayLike | None, progress: _Progress) -> tuple[Sequences, _Progress]:
        if progress.form is None:
            start = self._running(progress)[0].start
            return start._gather(
                as_chunk(chunk, start._kernel.n_columns, start.emission._splits_text), lengths
            ), progress
        data, form = progress.form.read(chunk, lengths, progress.method is None and not progress.seen.n_steps)
        if progress.buffer is not None or form.grows:
            check_observations(form.example(count_symbols(data.values) if form.grows else 0), data)
        if progress.form.columns is None and form.columns is not None:
            progress = progress._replace(buffer=warmup.Buffer(np.empty((0, *form.columns)), 0, NO_STARTS))
        return data, progress._replace(form=form)

    def _prepared(self, progress: _Progress, values: NDArray[Any], first: int) -> tuple[_Progress, int]:
        """Make room for a new symbol at row `first`, and find the row at which something next has to be done."""
        method, state, form, buffer, seen, *_ = progress
        end = min(len(values), first + _LONGEST_PIECE)
        if buffer is not None:
            end = min(end, first + self._plan.next_fit(buffer.length) - buffer.length)
        if self._trace_every:
            end = min(end, first + self._trace_every - seen.n_steps % self._trace_every)
        if form is not None and form.grows and isinstance(method, Working):
            n_symbols = len(method.start.emission._raw())
            if values[first].item() >= n_symbols:
                n_symbols, visits = int(values[first].item()) + 1, method.worth(state)
                method = working_method(
                    self._name, widened(method.estimate(state), n_symbols, visits), self._memory, visits
                )
                carried = {name: state[name] for name in ("filter", "n_sequences")}
                progress = progress._replace(method=method, state=method.first_state | carried)
            end = first + first_new_symbol(values[first:end], n_symbols)
        return progress, end

    def _advanced(
        self, progress: _Progress, values: NDArray[Any], starts: Integers, filtered: Floats, workers: int
    ) -> tuple[_Progress | None, Floats]:
        """None in place of the next progress if the piece is impossible."""
        method, state, form, buffer, seen, position, n_records, names = progress
        if method is None:
            filtered[:], parts = 1 / self._n_states, np.zeros(len(starts) + 1)
        else:
            state, parts = method.advance(state, values, starts, filtered)
            if parts.min() == -np.inf:
                return None, parts
        missing = np.isnan(values.reshape(len(values), -1)).sum(axis=0) if values.dtype.kind == "f" else 0
        seen = Seen(seen.n_steps + len(values), seen.n_missing + missing)
        position = len(values) - int(starts[-1]) if len(starts) else position + len(values)
        is_due = buffer is not None and buffer.length + len(values) == self._plan.next_fit(buffer.length)
        buffer = buffer and buffer.extended(values, starts)
        progress = _Progress(method, state, form, buffer, seen, position, n_records, names)
        if is_due:
            progress = self._refitted(progress, workers)
        if self._trace_every and seen.n_steps % self._trace_every == 0 and progress.method is not None:
            self._records.append((seen.n_steps, self._model_at(progress).parameters))
            progress = progress._replace(n_records=n_records + 1)
        return progress, parts

    def _refitted(self, progress: _Progress, workers: int) -> _Progress:
        """Start the recursion again, from a batch fit to the buffer."""
        method, state, form, buffer, *_ = progress
        assert form is not None and buffer is not None
        if count_observed(buffer.values) == 0:
            return progress._replace(buffer=warmup.Buffer(buffer.storage[:0], 0, NO_STARTS))
        example = form.example(count_symbols(buffer.values) if form.grows else 0)
        current = None if method is None else method.estimate(state)
        model, visits, is_final, is_ambiguous = warmup.refit(
            buffer, example, self._n_states, self._plan, current, workers
        )
        method = working_method(self._name, model, self._memory, visits, is_ambiguous)
        recent = buffer.values[max(buffer.length - 1024, int(buffer.starts.max(initial=0))) :]
        state = method.first_state | {"n_sequences": np.array([[max(len(buffer.starts), 1.0)]])}
        state["filter"] = filtering.resume(model._chain, model._kernel, recent, state["filter"])[0]
        return progress._replace(method=method, state=state, buffer=None if is_final else buffer)

    def _failure(
        self, progress: _Progress, data: Sequences, first: int, values: NDArray[Any], starts: Integers
    ) -> ImpossibleSequenceError:
        """For the piece of `data` that begins at row `first`."""
        method, state = self._running(progress)
        check_observations(method.start.emission, data)

        def advance(before: tuple[State, int], part: NDArray[Any]) -> tuple[State, int] | None:
            end = before[1] + len(part)
            laws = np.empty((len(part), self._n_states))
            after, parts = method.advance(before[0], part, starts_within(starts, before[1], end), laws)
            return None if parts.min() == -np.inf else (after, end)

        offset = first_impossible(advance, (state, 0), values)
        if data.offsets is None:
            return ImpossibleSequenceError(0, progress.position + offset)
        sequence = int(data.offsets.searchsorted(first + offset, side="right")) - 1
        return ImpossibleSequenceError(sequence, first + offset - int(data.offsets[sequence]))
