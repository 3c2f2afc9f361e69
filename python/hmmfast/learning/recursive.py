"""Estimation in one pass, an observation at a time."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._data.alphabet import Alphabet
from hmmfast._data.excerpts import count_observed
from hmmfast._data.frames import checked_names
from hmmfast._data.inputs import Key
from hmmfast._data.roles import By, Given
from hmmfast._data.symbols import Symbols, count_symbols
from hmmfast._inference.gaps import online
from hmmfast._inference.gaps.online import Outputs
from hmmfast._util.checks import (
    MAX_LEARNED_STATES,
    Floats,
    Integers,
    one_of,
    real_number,
    require,
    whole_number,
    worker_count,
)
from hmmfast._util.table import emission_part
from hmmfast.emissions.densities import check_compiled, check_observations
from hmmfast.emissions.family import Options
from hmmfast.learning.batch.request import Families, On, Request
from hmmfast.learning.batch.result import FitResult
from hmmfast.learning.batch.training import check_magnitude, contradicts
from hmmfast.learning.gradient import Domain, Gain, checked_scheme
from hmmfast.learning.online import warmup
from hmmfast.learning.online.driver import Driver, Progress
from hmmfast.learning.online.inferred_emission import InferredEmission, fit_buffer
from hmmfast.learning.online.method import Method, Seen
from hmmfast.learning.online.parametric import ParametricGradient, ParametricNewton
from hmmfast.learning.online.revival import Watch
from hmmfast.learning.online.score_method import ScoreMethod
from hmmfast.learning.online.self_tuning import SelfTuning, self_tuning_method
from hmmfast.learning.scores import NO_STARTS, starts_within
from hmmfast.model import HMM, checked_model
from hmmfast.parametric import ParametricHMM
from hmmfast.results import UpdateResult, lined_up
from hmmfast.storage import Storable, stored_array
from hmmfast.transitions.stays import example_of


class Trace(NamedTuple):
    steps: Integers
    """`n_seen` at each record."""
    parameters: Floats
    """(records, r). Records from before an alphabet last grew are left out."""


class RecursiveEstimator(Storable):
    """Recursive maximum likelihood: the parameters move as each observation is filtered.

    The result is the same, bit for bit, however the data is cut into chunks, and an update that raises changes
    nothing. It pickles, and `save` writes a checkpoint that `hmmfast.load` resumes exactly.

    Parameters
    ----------
    start : int or HMM
        A number of states, or a model to start from, which counts for 1,000 observations and keeps its zeros. Given
        a number, it fits the first 8,192 to 131,072 observations in batch, and answers provisionally until then.
    family, on, time, min_duration, durations, shared_variance, symbols, components, covariance_type, order
        With a number of states, as for `fit`; the default family is Gaussian. With a dict of families or with inputs,
        any symbols that are not given are those of the first chunk.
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
        family: Families = None,
        *,
        on: On = None,
        time: Key | None = None,
        min_duration: int | None = None,
        durations: str | None = None,
        method: str = "auto",
        memory: float | None = None,
        shared_variance: bool = False,
        symbols: Symbols | Mapping[Any, Symbols] = None,
        components: int | None = None,
        covariance_type: str | None = None,
        order: int | None = None,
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
        options = Options(bool(shared_variance), components, covariance_type, order)
        if isinstance(start, HMM):
            if (
                shared_variance
                or symbols is not None
                or options.sets_form
                or contradicts(family, start)
                or on
                or any(argument is not None for argument in (time, min_duration, durations))
            ):
                raise ValueError(
                    "family, shared_variance, symbols and the like go with a number of states: a model has its own"
                )
            self._n_states, first = start.n_states, self._method_from(start, scheme)
            recent = start.core.reader.inputs.nothing_recent()
            self._progress = Progress(first, first.first_state, None, None, nothing, names=start.columns, recent=recent)
        else:
            self._n_states = start = whole_number("start (a model or a number of states)", start, 1, MAX_LEARNED_STATES)
            stays = example_of(durations, min_duration, start)
            if stays is not None and not stays.has_one_minimum:
                raise ValueError("a min_duration for each state needs a start model, since the warm-up renumbers them")
            _check_method(method, stays is not None)
            name = family or ("gaussian" if symbols is None else "categorical")
            request = Request(name, symbols, options, on, time, stays)
            for name in request.families:
                check_compiled(request.example_of(name), "RecursiveEstimator")
            form = InferredEmission(request)
            symbols = form.symbols or symbols
            on = request.on
            options = form.options
            empty = warmup.Buffer.empty(form.columns or ())
            self._progress = Progress(None, {}, form, empty, nothing, recent=form.inputs.nothing_recent())
        self._driver = Driver(self._n_states, method, self._memory)
        self._lock = threading.Lock()
        self._progress = self._driver.watched(self._progress)
        self._batch: tuple[Progress, FitResult] | None = None
        """The last batch fit to the warm-up's data, and the moment at which it was made."""
        self._records: list[tuple[int, Floats]] = []
        self._settings: dict[str, Any] = {
            "start": start,
            "family": family,
            "method": method,
            "memory": memory,
            **scheme,
        }
        self._settings |= {**options._asdict(), "symbols": symbols, "trace": trace}
        of_chain = {"on": on or None, "time": time, "min_duration": min_duration, "durations": durations}
        self._settings |= {name: value for name, value in of_chain.items() if value is not None}

    def _method_from(self, start: HMM, scheme: dict[str, Any]) -> Method:
        check_compiled(start.core.family, "RecursiveEstimator")
        _check_method("a ParametricHMM" if isinstance(start, ParametricHMM) else self._name, bool(start.core.stays))
        if not isinstance(start, ParametricHMM):
            if self._name == "gradient":
                return ScoreMethod(start, checked_scheme(**scheme))
            return self_tuning_method(self._name, start, self._memory)
        if self._name == "blocks":
            raise ValueError("method='blocks' needs an M-step, which a ParametricHMM does not have")
        if self._name == "gradient":
            return ParametricGradient(start, checked_scheme(**scheme))
        return ParametricNewton(start, self._memory)

    def _fields(self) -> dict[str, Any]:
        method, state, form, buffer, seen, position, n_records, names, recent, watch = self._progress
        fields = {
            "settings": {name: _stored(value) for name, value in self._settings.items()},
            "state": online.saved(state),
            "position": position,
            "records": self._records[:n_records],
        }
        fields |= {"n_seen": seen.n_steps, "n_missing": seen.n_missing, "names": names, "recent": recent}
        if seen.last_rows is not None:
            fields["last_rows"] = seen.last_rows
        fields["fitted"] = None
        if method is not None and method.visits is not None:
            fields["fitted"] = {"name": method.name, "start": method.start, "visits": method.visits}
        fields["watch"] = None if watch is None else watch.fields()
        if form is not None:
            fields |= {"columns": form.columns, "labels": form.labels}
            if form.template is not None:
                fields["template"] = form.template
            fields["buffer"] = None if buffer is None else buffer.fields()
        return fields

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        self = cls(**{name: _setting(value) for name, value in fields["settings"].items()})
        method, _, form, buffer, *_ = self._progress
        if (fitted := fields.get("fitted")) is not None:
            visits = stored_array("visits", fitted["visits"], (self._n_states + 1,))
            require((visits > 0) & (visits < 2**62), "visits", visits, "a positive count")
            method = self_tuning_method(fitted["name"], checked_model(fitted["start"]), self._memory, visits)
        if form is not None:
            columns = (
                None if fields["columns"] is None else tuple(whole_number("columns", d, 1) for d in fields["columns"])
            )
            labels = tuple(fields["labels"])
            template = fields.get("template")
            buffer = None
            if (stored := fields["buffer"]) is not None or method is None:
                buffer = warmup.Buffer.restored(stored, columns or ())
                check_magnitude(buffer.sequences())
            if form.grows and not labels:
                labels = _codes_so_far(method, buffer)
            form = InferredEmission(form.request, columns, labels, template and checked_model(template))
            if form.labels:
                Alphabet(form.labels)
            if buffer is not None and form.family == "categorical":
                check_observations(form.example(len(labels)), buffer.sequences())
        seen = Seen(
            whole_number("n_seen", fields["n_seen"], 0), stored_array("n_missing", fields["n_missing"], (-1,), np.int64)
        )
        if len(seen.n_missing) == 0:
            raise ValueError("n_missing is empty")
        self._records = [(int(step), np.array(theta, np.float64)) for step, theta in fields["records"]]
        state = {} if method is None else method.restored(fields["state"])
        position = whole_number("position", fields["position"], 0)
        names = checked_names(fields["names"], len(fields["names"])) if fields.get("names") else None
        inputs = self._driver.running(self._progress)[0].start.core.reader.inputs if form is None else form.inputs
        recent = inputs.stored_recent(fields)
        if inputs.keys and seen.n_steps:
            seen = seen._replace(last_rows=stored_array("last_rows", fields["last_rows"], (-1, inputs.n_recent)))
        if method is not None:
            state |= online.restored_pasts(fields["state"], recent[: method.start.core.n_lags], method.start.core)
        progress = Progress(method, state, form, buffer, seen, position, len(self._records), names, recent)
        if fields.get("watch") is not None and isinstance(method, SelfTuning):
            self._progress = progress._replace(watch=Watch.restored(fields["watch"], method.start, seen.n_steps))
        else:
            self._progress = self._driver.watched(progress)  # format version 1 has no watch
        return self

    def __repr__(self) -> str:
        stage = ", warming up" if self.is_warming_up else ""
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
        """The estimate so far. During the warm-up it is a batch fit to all the data, and takes as long as one."""
        progress = self._progress
        if progress.buffer is None:
            return self._driver.model_at(progress)
        return self._batch_fit(progress).model.with_columns(progress.names)

    def _batch_fit(self, progress: Progress) -> FitResult:
        assert progress.form is not None and progress.buffer is not None
        if (batch := self._batch) is None or batch[0] is not progress:
            self._batch = batch = progress, fit_buffer(progress.buffer, progress.form, self._n_states)
        return batch[1]

    def standard_errors(self) -> Floats:
        """Of the estimate itself, in the order of `model.parameters`.

        They allow for the gain, for `memory`, and for data that varies more than the model says.
        """
        progress = self._progress
        if progress.buffer is not None:
            return self._batch_fit(progress).standard_errors()
        method, state = self._driver.running(progress)
        errors = method.standard_errors(state, progress.seen)
        if isinstance(method.start, ParametricHMM):
            return errors
        if progress.form is not None:
            emission = emission_part(errors)
            emission[:] = emission[progress.form.order(len(emission))]
        return errors.ravel()[self._driver.model_at(progress).core.parameters.slots]

    @property
    def trace(self) -> Trace:
        if not self._trace_every:
            raise ValueError("the estimator keeps a trace only if it is made with trace=")
        records = self._records[: self._progress.n_records]
        size = len(records[-1][1]) if records else 0
        records = [record for record in records if len(record[1]) == size]
        parameters = np.reshape([theta for _, theta in records], (len(records), size))
        return Trace(np.array([step for step, _ in records], np.int64), parameters)

    def update(
        self,
        chunk: Any,
        lengths: ArrayLike | None = None,
        *,
        inputs: Any = None,
        by: By = None,
        workers: int | None = None,
    ) -> UpdateResult:
        """Take any number of observations, or one bare one, which continue the current sequence.

        With `lengths` or `by`, or as a list of arrays, each sequence starts afresh. The result is causal: each
        observation is judged by the estimate that held before it. With no estimate yet, the filter is uniform and the
        log-likelihood zero. `workers` serves the warm-up's fits.
        """
        n_workers = worker_count(workers)
        driver = self._driver
        every = self._trace_every
        with self._lock:
            progress, data = driver.read(self._progress, chunk, Given(lengths, inputs, by))
            values = data.values
            outputs = Outputs.empty(len(values), self._n_states)
            starts = NO_STARTS if data.offsets is None and progress.seen.n_steps > 0 else data.starts
            # Entry 0 is for rows that continue a sequence, and the others for the sequences that begin here.
            totals = np.zeros(len(starts) + 1)
            first = 0
            del self._records[progress.n_records :]
            while first < len(values):
                until_record = every - progress.seen.n_steps % every if every else len(values)
                progress, count = driver.prepared(progress, values[first : first + until_record])
                rows = slice(first, first + count)
                begun = starts_within(starts, first, first + count)
                after, parts = driver.advanced(progress, values[rows], begun, outputs.at(rows), n_workers)
                if after is None:
                    raise driver.failure(progress, data, rows, begun)
                totals[starts.searchsorted(first) :][: len(parts)] += parts
                progress = after
                first = rows.stop
                if every and count == until_record and progress.method is not None:
                    self._records.append((progress.seen.n_steps, driver.model_at(progress).parameters))
                    progress = progress._replace(n_records=len(self._records))
            self._progress = progress
        if data.offsets is None:
            return UpdateResult(data, float(totals.sum()), *outputs)
        log_likelihoods = np.zeros(len(data.offsets) - 1)
        log_likelihoods[np.diff(data.offsets) > 0] = totals[1:]
        return lined_up(UpdateResult(data, log_likelihoods, *outputs), data)


def _check_method(method: str, has_stays: bool) -> None:
    if has_stays and method not in ("auto", "blocks"):
        raise ValueError(f"durations and min_duration are learned by method='blocks', and not with {method!r}")


def _stored(setting: Any) -> Any:
    """A dict's keys may be positions or tuples, which JSON's may not."""
    if not isinstance(setting, Mapping):
        return setting
    return {
        "keys": list(setting),
        "values": [list(value) if isinstance(value, range) else value for value in setting.values()],
    }


def _setting(stored: Any) -> Any:
    if not isinstance(stored, Mapping):
        return stored
    keys = [tuple(key) if isinstance(key, list) else key for key in stored["keys"]]
    return dict(zip(keys, stored["values"], strict=True))


def _codes_so_far(method: Method | None, buffer: warmup.Buffer | None) -> tuple[int, ...]:
    """In format version 1, an alphabet of numbers has no labels, and runs from 0 to the largest seen."""
    if method is not None:
        return tuple(range(len(method.start.core.family.table())))
    return tuple(range(count_symbols(buffer.values))) if buffer and count_observed(buffer.values) else ()
