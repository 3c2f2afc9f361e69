"""The most probable path of data that arrives in chunks."""

import math
import os
import threading
from typing import Any, NamedTuple, Self

import numpy as np

from hmmfast._data.sequences import Sequences, as_chunk
from hmmfast._util.checks import Floats, real_number, whole_number, worker_count
from hmmfast.continuous._observations import check_range, read
from hmmfast.continuous._pinned import Enclosure, PinnedTail
from hmmfast.continuous._solvers import has_bounded_slope
from hmmfast.continuous._tails import BracketedTail, ExactTail, Target
from hmmfast.continuous.linear import LinearModel
from hmmfast.continuous.log_concave import LogConcaveModel
from hmmfast.storage import Storable
from hmmfast.streams.base import one_sequence

Tail = ExactTail | BracketedTail | PinnedTail


class _Progress(NamedTuple):
    tail: Tail
    n_seen: int = 0
    finished: bool = False

    @property
    def n_settled(self) -> int:
        return self.n_seen - self.tail.pending


class _LinearSolver:
    """Runs a LinearModel's tails, which work in its standard form."""

    def __init__(self, model: LinearModel, tolerance: float, bound: float | None) -> None:
        self._form = form = model._form
        if bound is None and form.chain["a"] != 0 and not has_bounded_slope(form.chain["step"]):
            raise _needs_a_bound(f"with steps of {model.state_noise}")
        if tolerance < form.resolution:
            raise ValueError(
                f"tolerance is {tolerance}, but a power above 2 is so flat at its peak that here rounding can hide a "
                f"change of {form.resolution:.2g} in a state: give a larger tolerance"
            )
        standard_bound = bound / abs(form.divisor) if bound and form.divisor else math.inf
        self._target = Target(form.chain, tolerance / form.unit, standard_bound)
        self.empty_tail: Tail = ExactTail() if form.has_knots else BracketedTail()

    def _states(self, standard: Floats, before: _Progress) -> Floats:
        states = self._form.states(standard, before.n_settled)
        self._form.check_states(states, before.n_settled)
        return states

    def extended(self, before: _Progress, data: Sequences) -> tuple[Tail, Floats]:
        assert not isinstance(before.tail, PinnedTail)
        self._form.check(data)
        tail, settled = before.tail.extended(self._target, self._form.observations(data.values, before.n_seen))
        return tail, self._states(settled, before)

    def concluded(self, progress: _Progress) -> Floats:
        assert not isinstance(progress.tail, PinnedTail)
        return self._states(progress.tail.concluded(self._target), progress)


class _LogConcaveSolver:
    """The same for a LogConcaveModel."""

    def __init__(self, model: LogConcaveModel, tolerance: float, bound: float | None) -> None:
        if bound is None:
            raise _needs_a_bound("under a LogConcaveModel")
        self._enclosure = Enclosure(model, tolerance, bound)
        self.empty_tail: Tail = PinnedTail()

    def extended(self, before: _Progress, data: Sequences) -> tuple[Tail, Floats]:
        assert isinstance(before.tail, PinnedTail)
        self._enclosure.check(data)
        return before.tail.extended(self._enclosure, data.values)

    def concluded(self, progress: _Progress) -> Floats:
        assert isinstance(progress.tail, PinnedTail)
        return progress.tail.concluded(self._enclosure)


def _needs_a_bound(circumstance: str) -> ValueError:
    return ValueError(
        f"observation_bound is None, but {circumstance} a large enough observation would move every earlier state, so "
        "that none could ever settle: give a bound on the size of y"
    )


class Decoder(Storable):
    """Gives out each state of the best path once no future observation can move it by more than `tolerance`.

    Parameters
    ----------
    model : LinearModel or LogConcaveModel
    tolerance : float
        In the units of the state. Laplace steps settle exactly and do not use it, unless the observations or the
        prior have noise other than Normal, Laplace or Huber.
    observation_bound : float, optional
        A promise that no observation, past or future, is larger in size. Steps other than Laplace and Huber need
        one, as does a LogConcaveModel, since a large enough observation would move every earlier state.

    Notes
    -----
    The states are the same, bit for bit, however the data is cut into chunks. An update that raises changes nothing.
    A decoder pickles, and under a LinearModel `save` writes a checkpoint that `hmmfast.load` resumes exactly.
    """

    def __init__(
        self, model: LinearModel | LogConcaveModel, tolerance: float = 1e-9, observation_bound: float | None = None
    ) -> None:
        if not isinstance(model, LinearModel | LogConcaveModel):
            raise TypeError(
                f"model must be a LinearModel or a LogConcaveModel, not {type(model).__name__}; an HMM takes "
                "hmmfast.Decoder"
            )
        self._model = model
        self._tolerance = real_number("tolerance", tolerance, above=0)
        self._bound = None if observation_bound is None else real_number("observation_bound", observation_bound, 0)
        self._solver = (
            _LinearSolver(model, self._tolerance, self._bound)
            if isinstance(model, LinearModel)
            else _LogConcaveSolver(model, self._tolerance, self._bound)
        )
        self._progress = _Progress(self._solver.empty_tail)  # replaced whole
        self._lock = threading.Lock()

    def _fields(self) -> dict[str, Any]:
        tail, n_seen, finished = self._progress
        settings = {"model": self._model, "tolerance": self._tolerance, "observation_bound": self._bound}
        return settings | {"n_seen": n_seen, "finished": finished, "tail": tail.fields()}

    @classmethod
    def _restore(cls, fields: dict[str, Any]) -> Self:
        stream = cls(fields["model"], fields["tolerance"], fields["observation_bound"])
        tail = stream._progress.tail.restored(fields["tail"])
        n_seen = whole_number("n_seen", fields["n_seen"], tail.pending)
        stream._progress = _Progress(tail, n_seen, bool(fields["finished"]))
        return stream

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `hmmfast.load` resumes exactly. A model made of functions can only be pickled."""
        if isinstance(self._model, LogConcaveModel):
            self._model.save(path)  # which says so
        super().save(path)

    def __repr__(self) -> str:
        return f"Decoder({self._model}, n_seen={self.n_seen}, pending={self.pending})"

    @property
    def model(self) -> LinearModel | LogConcaveModel:
        return self._model

    @property
    def n_seen(self) -> int:
        return self._progress.n_seen

    @property
    def pending(self) -> int:
        """The number of observations whose states have not been given out."""
        return self._progress.tail.pending

    def update(self, chunk: Any, *, workers: int | None = None) -> Floats:
        """Take any number of observations, or one bare one, and return the states that have settled.

        It runs on one thread whatever `workers` is.
        """
        data = one_sequence(read(as_chunk(chunk, 1)))
        worker_count(workers)
        if self._bound is not None:
            check_range(
                data,
                self._bound,
                f"observation_bound is {self._bound}, and the states given out so far are certified only while it "
                "holds. None of this chunk was taken, and the decoder is as it was",
            )
        with self._lock:
            before = self._progress
            if before.finished:
                raise ValueError("this decoder has finished its sequence: make a new one for the next")
            if len(data.values) == 0:
                return np.empty(0)
            tail, states = self._solver.extended(before, data)
            self._progress = _Progress(tail, before.n_seen + len(data.values))
        return states

    def provisional(self) -> Floats:
        """The pending states as they would be if the sequence ended here. Later observations may change them."""
        progress = self._progress
        return self._solver.concluded(progress) if progress.tail.pending else np.empty(0)

    def finish(self) -> Floats:
        """End the sequence, and return the states that were pending."""
        with self._lock:
            states = self.provisional()
            self._progress = _Progress(self._solver.empty_tail, self.n_seen, finished=True)
        return states
