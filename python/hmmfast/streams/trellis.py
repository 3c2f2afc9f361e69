"""What `Filter` and `Decoder` do when they are given a trellis."""

import threading
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmcore.base.types import Observations
from hmmcore.streams.decoder import Decoding
from hmmcore.trellis.batch import Batch, batch_of
from hmmcore.trellis.lattice import scores_for
from hmmfast._data.sequences import Sequences
from hmmfast._inference.failures import first_impossible
from hmmfast._util.checks import Floats, check_size, whole_number, worker_count
from hmmfast.results import FilterResult, Forecast
from hmmfast.storage import stored_array
from hmmfast.trellis import Trellis, dead_end, unfinished

States = NDArray[np.int32]


class _ScoresStream:
    def __init__(self, model: Trellis) -> None:
        if not isinstance(model, Trellis):
            raise TypeError(f"model must be a Trellis, not {type(model).__name__}")
        self._trellis = model
        self._graph = model.graph
        self._lock = threading.Lock()

    @property
    def model(self) -> Any:
        return self._trellis

    def _rows(self, chunk: Any, inputs: Any) -> NDArray[Any]:
        """(T, V), from that or from one bare row."""
        if inputs is not None:
            raise ValueError("a trellis takes no inputs")
        if np.ndim(chunk) == 1:
            chunk = np.asarray(chunk)[None] if len(chunk) else np.empty((0, self._graph.n_columns))
        batch = batch_of(chunk, None)
        if batch.offsets is not None:
            raise ValueError("a stream follows one sequence, but the chunk is a batch of sequences")
        scores_for(self._graph, batch)  # which checks the columns, even of rows that are held back
        return cast(NDArray[Any], batch.values)

    def _observations(self, rows: NDArray[Any], opens: bool, closes: bool = False) -> Observations:
        scores = scores_for(self._graph, Batch(rows, None, rows.shape[1]))
        scores.add_ends(self._graph.initial if opens else None, self._graph.final if closes else None)
        return cast(Observations, scores)

    def _check(self, rows: NDArray[Any]) -> None:
        Batch(rows, None, rows.shape[1]).check_sequence(0, self._graph.columns, True)


class ScoresFilter(_ScoresStream):
    """Its laws are shares of the weight of the paths so far. The sequence has no end, so final weights play no part."""

    def __init__(self, model: Trellis) -> None:
        super().__init__(model)
        self._moment = filtering.start_state(self._graph.chain), 0

    def _fields(self) -> dict[str, Any]:
        state, n_seen = self._moment
        return {"model": self._trellis, "state": state, "n_seen": n_seen}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"])
        n = stream._graph.n_states
        state = stored_array("the filter's state", fields["state"], (2 * n + 4,))
        mantissas, exponents = state[: 2 * n].reshape(2, n)
        is_wide = (mantissas >= 0) & (mantissas < 4) & (exponents <= 1) & (exponents == np.floor(exponents))
        if not (is_wide.all() and 1 <= state[-2] < 2 and abs(filtering.log_likelihood_of(state)) < np.inf):
            raise ValueError("the filter's state is not a weight for each state and a log-likelihood")
        stream._moment = state, whole_number("n_seen", fields["n_seen"], 0)
        return stream

    def __repr__(self) -> str:
        return f"Filter({self._graph.n_states} states, n_seen={self.n_seen}, log_likelihood={self.log_likelihood:.10g})"

    @property
    def n_seen(self) -> int:
        return self._moment[1]

    @property
    def predicted(self) -> Floats:
        """(N,): the law of the next state; or zeros, if no arc leads on."""
        return self.forecast(1)[0]

    @property
    def log_likelihood(self) -> float:
        """log Z of everything seen so far."""
        state, n_seen = self._moment
        return filtering.log_likelihood_of(state) + self._graph.top * max(n_seen - 1, 0)

    def update(self, chunk: Any, *, inputs: Any = None, workers: int | None = None) -> FilterResult:
        """Take any number of rows of scores, or one bare one. The result covers this chunk alone."""
        rows = self._rows(chunk, inputs)
        worker_count(workers)
        with self._lock:
            state, n_seen = self._moment
            state, gain, filtered, predicted, log_scores = self._filtered(self._moment, rows)
            if gain == -np.inf:
                self._check(rows)
                raise dead_end(0, n_seen + first_impossible(self._advance, self._moment, rows))
            self._moment = state, n_seen + len(rows)
        n_moves = len(rows) if n_seen else max(len(rows) - 1, 0)
        log_scores[len(rows) - n_moves :] += self._graph.top
        return FilterResult(Sequences(rows), gain + self._graph.top * n_moves, filtered, predicted, log_scores)

    def forecast(self, steps: int, *, inputs: Any = None) -> Floats:
        """(steps, N): the laws of the next `steps` states, were their scores all zero."""
        check_size("the forecast", (whole_number("steps", steps, 0), self._graph.n_states))
        return self._filtered(self._moment, self._rows(np.broadcast_to(0.0, (steps, self._graph.n_columns)), inputs))[3]

    def forecast_observations(self, steps: int, *, inputs: Any = None) -> Forecast:
        raise TypeError("forecast_observations needs an HMM, since a Trellis has no law for its scores")

    def _filtered(self, moment: tuple[Floats, int], rows: NDArray[Any]) -> tuple[Floats, float, Floats, Floats, Floats]:
        """The state after these rows, their gain, their filtered and predicted laws, and each one's gain."""
        graph = self._graph
        opens = moment[1] == 0
        wide = np.empty((4, len(rows), graph.n_states))
        gains = np.empty(len(rows))
        scores = self._observations(rows, opens)
        state, gain = filtering.resume(graph.chain, graph.emission, scores, moment[0], *wide, gains)
        if opens and len(rows) and graph.initial is not None:
            wide[1, 0] = 1
            wide[3, 0] = graph.initial / np.log(2)
        return state, gain, _laws(wide[0], wide[2]), _laws(wide[1], wide[3]), gains

    def _advance(self, moment: tuple[Floats, int], rows: NDArray[Any]) -> tuple[Floats, int] | None:
        state, gain, *_ = self._filtered(moment, rows)
        return None if gain == -np.inf else (state, moment[1] + len(rows))


def _laws(mantissas: Floats, exponents: Floats) -> Floats:
    """Rows of wide numbers, each over its sum unless that is zero."""
    exponents = np.where(mantissas > 0, exponents, -np.inf)
    top = exponents.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
    with np.errstate(under="ignore"):
        weights = mantissas * np.exp2(exponents - top)
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)


class _Moment(NamedTuple):
    decoding: Decoding
    held: Floats
    """The last row, if there are final weights, which only it can take; or else no rows."""
    finished: bool = False


class ScoresDecoder(_ScoresStream):
    """Under final weights any step may prove to be the last, so each is decoded only when the next one comes."""

    def __init__(self, model: Trellis, max_lag: int | None = None) -> None:
        super().__init__(model)
        self._n_held = int(self._graph.final is not None)
        self._max_lag = None if max_lag is None else whole_number("max_lag", max_lag, 0)
        if self._max_lag == 0 and self._n_held:
            raise ValueError("max_lag=0 cannot go with final weights, which need the last step to be still pending")
        own_lag = None if self._max_lag is None else self._max_lag - self._n_held
        decoding = Decoding(self._graph.chain, self._graph.emission, own_lag)
        self._moment = _Moment(decoding, np.empty((0, self._graph.n_columns)))

    def _fields(self) -> dict[str, Any]:
        decoding, held, finished = self._moment
        fields = {"model": self._trellis, "max_lag": self._max_lag, "finished": finished}
        return fields | {"state": decoding.state(), "held": held}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["max_lag"])
        decoding = stream._moment.decoding.restored(**fields["state"])
        held = stored_array("held", fields["held"], (-1, stream._graph.n_columns))
        if not min(decoding.n_seen, stream._n_held) <= len(held) <= stream._n_held or not stream._attempt(
            decoding, held
        ):
            raise ValueError("held is not the last row of a sequence that the decoder could have seen")
        stream._moment = _Moment(decoding, held, bool(fields["finished"]))
        return stream

    def __repr__(self) -> str:
        return f"Decoder({self._graph.n_states} states, n_seen={self.n_seen}, pending={self.pending})"

    @property
    def n_seen(self) -> int:
        decoding, held, _ = self._moment
        return decoding.n_seen + len(held)

    @property
    def n_forced(self) -> int:
        return self._moment.decoding.n_forced

    @property
    def pending(self) -> int:
        decoding, held, finished = self._moment
        return 0 if finished else decoding.pending + len(held)

    def update(self, chunk: Any, *, inputs: Any = None, workers: int | None = None) -> States:
        """Take any number of rows of scores, or one bare one. Returns the states that have become final."""
        rows = self._rows(chunk, inputs)
        n_workers = worker_count(workers)
        with self._lock:
            decoding, held, finished = self._moment
            if finished:
                raise ValueError("this decoder has finished; make a new one for the next sequence")
            if len(rows) == 0:
                return np.empty(0, np.int32)
            end = len(rows) - self._n_held
            decoding, earlier = self._fed(decoding, held, n_workers, rows)
            decoding, later = self._fed(decoding, rows[:end], n_workers, rows)
            self._fed(decoding, rows[end:], n_workers, rows)  # a row that cannot be is refused when it comes
            self._moment = _Moment(decoding, rows[end:, : self._graph.n_columns].astype(np.float64))
        return np.concatenate([earlier, later])

    def provisional(self) -> States:
        """The pending states as they would be if the sequence ended now; without the final weights, if it cannot."""
        with self._lock:
            states = self._rest(True)
            return cast(States, self._rest(False)) if states is None else states

    def finish(self) -> States:
        """End the sequence, and return the rest of the path."""
        with self._lock:
            states = self._rest(True)
            if states is None:
                raise self._noted(unfinished(0, self.n_seen))
            self._moment = self._moment._replace(finished=True)
        return states

    def _rest(self, closes: bool) -> States | None:
        decoding, held, finished = self._moment
        if finished:
            return np.empty(0, np.int32)
        advanced = decoding.advanced(self._observations(held, decoding.n_seen == 0, closes), 1)
        return None if advanced is None else np.concatenate([advanced[1], advanced[0].provisional()])

    def _fed(
        self, decoding: Decoding, rows: NDArray[Any], workers: int, chunk: NDArray[Any]
    ) -> tuple[Decoding, States]:
        if len(rows) == 0:
            return decoding, np.empty(0, np.int32)
        advanced = decoding.advanced(self._observations(rows, decoding.n_seen == 0), workers)
        if advanced is None:
            self._check(chunk)
            raise self._noted(dead_end(0, decoding.n_seen + first_impossible(self._attempt, decoding, rows)))
        return advanced

    def _attempt(self, decoding: Decoding, rows: NDArray[Any]) -> Decoding | None:
        advanced = decoding.advanced(self._observations(rows, decoding.n_seen == 0), 1)
        return None if advanced is None else advanced[0]

    def _noted(self, error: ValueError) -> ValueError:
        if self._max_lag is not None:
            error.add_note("A state that max_lag forced may have ruled out the paths that were left.")
        return error
