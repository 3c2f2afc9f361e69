"""The filter as a stream, and forecasts from it."""

from functools import partial
from typing import Any, Self, cast

import numpy as np

from hmmcore import filter as filtering
from hmmcore.streams.filter_step import FilterStep
from hmmfast._data.past import NO_PAST, Past
from hmmfast._inference.chunks import resumed
from hmmfast._inference.gaps.bridge import restored_past
from hmmfast._util.checks import Floats, check_size, whole_number, worker_count
from hmmfast.emissions.autoregressive import Autoregressive
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.model import HMM, checked_model
from hmmfast.results import FilterResult, Forecast
from hmmfast.streams.base import Stream, predicted_law, stored_filter_state
from hmmfast.streams.trellis import ScoresFilter
from hmmfast.trellis import Trellis


def _stepper_for(model: HMM) -> FilterStep | None:
    """A short cut for one observation, where the kernel can take that as it comes."""
    core = model.core
    family = model.core.family
    if core.reader.inputs.n_columns:
        return None
    if isinstance(family, Categorical):
        codes = None if family.symbols is None else {label: code for code, label in enumerate(family.symbols)}
        return FilterStep(core.chain, core.kernel, codes)
    if family.is_compiled and type(family).encode is Family.encode:
        return FilterStep(core.chain, core.kernel, None)
    return None


def _matrices_and_rows(model: HMM, rows: Floats) -> tuple[Floats, Floats]:
    """Into the steps of a forecast, and the emission's part of their rows."""
    core = model.core
    matrices = core.transition.matrices(core.form.transition_inputs(rows), slice(0, len(rows)))
    return matrices, rows.reshape(len(rows), core.row_width)[:, : core.kernel.n_columns]


def _quantile(model: HMM, states: Floats, rows: Floats, past: Past, level: float) -> Floats:
    family = model.core.family
    if isinstance(family, Categorical):
        raise TypeError("symbols have no quantiles: the forecast's mean has the probability of each")
    if model.core.n_lags:
        return cast(Autoregressive, family).quantile_with_lags(level, model.transition, states, past)
    return family.quantile(level, states, *_matrices_and_rows(model, rows))


class Filter(Stream[tuple[Floats, int, Past]]):
    """The filter of one endless sequence, in constant memory.

    Its results are the same, bit for bit, however the data is cut into chunks. An update that raises changes
    nothing. It pickles, and `save` writes a checkpoint that `hmmfast.load` resumes exactly.
    """

    def __new__(cls, model: object = None, *_: Any, **__: Any) -> Self:
        return super().__new__(cast(type[Self], TrellisFilter) if cls is Filter and isinstance(model, Trellis) else cls)

    def __init__(self, model: HMM | Trellis) -> None:
        super().__init__(model := checked_model(model))
        self._progress = filtering.start_state(model.core.chain), 0, NO_PAST
        self._stepper = _stepper_for(model)

    def _fields(self) -> dict[str, Any]:
        state, n_seen, past = self._progress
        return {"model": self._model, "state": state, "n_seen": n_seen} | past.fields()

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"])
        state = stored_filter_state(fields["state"], stream.model.core.chain)
        past = restored_past(fields, stream.model.core)
        stream._progress = state, whole_number("n_seen", fields["n_seen"], 0), past
        return stream

    def __repr__(self) -> str:
        return f"Filter({self._model.n_states} states, n_seen={self.n_seen}, log_likelihood={self.log_likelihood:.10g})"

    @property
    def n_seen(self) -> int:
        return self._progress[1]

    @property
    def predicted(self) -> Floats:
        """(N,): the law of the next state."""
        if self._model.core.n_ahead:
            raise TypeError("the law of the next state depends on its inputs: call forecast(1, inputs=...)")
        if self._model.core.stays is not None:
            return self.forecast(1)[0]
        return self._model.core.by_state(predicted_law(self._progress[0])[None])[0]

    @property
    def log_likelihood(self) -> float:
        """Of everything seen so far."""
        state, n_seen, past = self._progress
        return filtering.log_likelihood_of(self._model.core.caught_up(state, past, n_seen))

    def update(self, chunk: Any, *, inputs: Any = None, workers: int | None = None) -> FilterResult:
        """Take any number of observations, or one bare one. The result covers this chunk alone."""
        if workers is None and inputs is None and self._stepper is not None:
            with self._lock:
                state, n_seen, past = self._progress
                if (stepped := self._stepper.resume(chunk, state)) is not None:
                    state, log_likelihood, filtered, predicted, log_score = stepped
                    self._progress = state, n_seen + 1, past
                    result = FilterResult.of_one_step(log_likelihood, filtered, predicted, log_score)
                    return result if self._model.state_names is None else result.named(self._model.state_names)
        data = self._read(chunk, inputs)
        n_workers = worker_count(workers)
        shape = len(data.values), self._model.n_states
        arrays = np.empty(shape), np.empty(shape), np.empty(shape[0])
        with self._lock:
            state, n_seen, past = self._progress
            data = self._model.core.reader.inputs.attach(data, past.values)
            state, past, log_likelihood = self._model.core.resume_filter(
                data, state, past, n_seen, *arrays, workers=n_workers
            )
            self._progress = state, n_seen + shape[0], past
        return FilterResult(data, log_likelihood, *arrays).named(self._model.state_names)

    def forecast(self, steps: int, *, inputs: Any = None) -> Floats:
        """(steps, N): the laws of the next `steps` states. `inputs` has a row for each, if the chain depends on any."""
        core = self._model.core
        if core.n_ahead:
            return core.by_state(self._ahead(steps, inputs)[0])
        check_size("the forecast", (whole_number("steps", steps, 0), core.chain.n_states))
        return core.by_state(core.forecast(self._progress[0], np.empty((steps, 0)), False))

    def forecast_observations(self, steps: int, *, inputs: Any = None) -> Forecast:
        """The mean, variance and quantiles of the next `steps` observations; for symbols, their probabilities."""
        core = self._model.core
        states, rows, past = self._ahead(steps, inputs)
        if core.stays is not None and core.family.n_conditioned and steps > 1:
            raise ValueError("with durations or min_duration, an autoregression can be forecast only one step ahead")
        quantile = partial(_quantile, self._model, states, rows, past)
        if core.n_lags:
            moments = cast(Autoregressive, core.family).forecast_with_lags(self._model.transition, states, past)
        else:
            moments = core.family.forecast(states, *_matrices_and_rows(self._model, rows))
        return Forecast.of(core.by_state(states), *moments, quantile)

    def _ahead(self, steps: int, inputs: Any) -> tuple[Floats, Floats, Past]:
        """The chain's next laws, the kernels' rows for them, and the past that they follow."""
        core = self._model.core
        reader = core.reader
        check_size("the forecast", (whole_number("steps", steps, 0), max(core.chain.n_states, core.row_width)))
        state, n_seen, past = self._progress
        unobserved = reader.unobserved(steps, inputs)
        reader.inputs.attach(unobserved, past.values)  # which checks the inputs
        unobserved = unobserved._replace(values=np.broadcast_to(np.nan, unobserved.values.shape))
        rows = reader.inputs.attach(unobserved, past.values).values
        if core.n_ahead and n_seen and steps:
            state = resumed(core, np.stack([past.values, rows[0]]), state, n_seen == 1, 1)[0]
        return core.forecast(state, rows, core.has_opening and n_seen == 0), rows, past


class TrellisFilter(ScoresFilter, Filter):
    """What Filter(trellis) makes."""
