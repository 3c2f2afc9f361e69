"""How a recursive estimator puts a spare or dead state back to use.

Small steps cannot carry a state across the data to where it is needed. So the estimate is compared now and then with
an earlier one, its *anchor*. If it has been dragged, the next stretch of data is kept and fitted afresh, and the
recursion starts again from that fit if it is plainly better.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmfast._data.excerpts import as_sample, count_observed
from hmmfast._data.sequences import Sequences
from hmmfast._inference import structure
from hmmfast._inference.structure import natural_units
from hmmfast._util.checks import Floats, require, whole_number
from hmmfast._util.table import emission_part, initial_part, renumbered, transition_part
from hmmfast.emissions.gaussian import Normal
from hmmfast.learning.batch.em import EMRun
from hmmfast.learning.batch.exploring import explore
from hmmfast.learning.batch.search import Search, States, merged, table_of
from hmmfast.learning.online.warmup import (
    Buffer,
    Plan,
    Start,
    floors_in,
    search_of,
    with_unseen_switches,
    without_strays,
)
from hmmfast.model import HMM, with_table
from hmmfast.storage import stored_array

_LEAST_INTERVAL = 2048  # steps between two comparisons, each of which costs as much as some hundreds
_LEAST_MOVE = 0.05  # natural units
_CHANCE = 6  # standard deviations of the move
_DEAD = 0.3  # of an equal share of a tracker's memory
_PATIENCE = 32  # stretches, after which a dead state is tried again though nothing has moved
_LONGEST_PAST = 1 << 17  # simulated steps
_STUCK = 256  # equal readings in a row


class Moment(NamedTuple):
    """An estimate, the visits behind it (to each state, then to the initial law), and the steps seen."""

    model: HMM
    visits: Floats
    time: int


class Watch(NamedTuple):
    anchor: Moment
    due: int
    """The steps seen at the next comparison."""
    buffer: Buffer | None
    """The stretch that is being kept."""
    has_spare: bool
    """Whether the last fit could have done with a state less."""

    def fields(self) -> dict[str, Any]:
        buffer = None if self.buffer is None else self.buffer.fields()
        return self.anchor._asdict() | {"due": self.due, "buffer": buffer, "has_spare": self.has_spare}

    @classmethod
    def restored(cls, fields: dict[str, Any], like: HMM, n_seen: int) -> "Watch":
        if not isinstance(model := fields["model"], HMM) or model.core.table().shape != like.core.table().shape:
            raise ValueError("the watch's model does not match the estimate")
        visits = stored_array("visits", fields["visits"], (like.n_states + 1,))
        require((visits > 0) & (visits < 2**62), "visits", visits, "a positive count")
        anchor = Moment(model, visits, whole_number("time", fields["time"], 0, n_seen))
        buffer = None if fields["buffer"] is None else Buffer.restored(fields["buffer"], (like.core.kernel.n_columns,))
        return cls(anchor, whole_number("due", fields["due"], n_seen + 1), buffer, bool(fields["has_spare"]))


def can_revive(model: HMM) -> bool:
    """A fresh fit knows nothing of structural zeros, stays or names, and the simulated past would have no inputs."""
    if model.core.reader.inputs.keys or model.core.stays is not None or model.state_names is not None:
        return False
    table = model.core.table()
    has_zeros = (table.ravel() == 0) & structure.is_counted(model.core)
    return model.n_states > 1 and len(table) > model.n_states + 1 and not has_zeros[: -model.n_states].any()


class Watcher:
    """The rules. With a finite `memory` the past is forgotten; otherwise the new states must serve it too."""

    def __init__(self, plan: Plan, memory: float) -> None:
        self._stretch = plan.shortest
        self._memory = memory
        self._tracks = memory < np.inf

    def opened(self, now: Moment, has_spare: bool) -> Watch:
        """With a state to spare, every stretch is kept, so that even a short visit to a new state is caught."""
        if has_spare and not self._tracks:
            return Watch(now, now.time + self._stretch, _empty_buffer(now.model), True)
        return Watch(now, self._next_comparison(now), None, has_spare)

    def _next_comparison(self, now: Moment) -> int:
        return now.time + max(self._stretch, _LEAST_INTERVAL if self._tracks else now.time // 8)

    def checked(self, watch: Watch, now: Moment, workers: int) -> tuple[Watch, Start | None]:
        """At `watch.due`: the next watch, and the estimate to start again from, if there is a better one."""
        if watch.buffer is None:
            return self._compared(watch, now), None
        data = without_strays(watch.buffer.sequences(), now.model.core.family)
        if not (self._tracks or watch.has_spare) and isinstance(now.model.core.family, Normal):
            data = _without_stuck_readings(data)
        if count_observed(data.values) < len(data.values) // 8:
            return self.opened(now, watch.has_spare), None
        if watch.has_spare and not self._tracks and not _has_gained(watch.anchor, now, data):
            return self.opened(now, True), None

        search = search_of(data, watch.buffer, now.model.core.family, now.time, workers)
        fresh, needs_every_state = explore(search, now.model.n_states, None)
        fresh.advance(len(fresh.history) + 20, 0.1, n_cycles=1)
        better = _replaced(now, fresh, search) if self._tracks else _combined(watch.anchor, now, fresh, search)
        if better is not None:
            start = Start(better.model, better.visits, floors_in(search.learner))
            return self.opened(better, not needs_every_state), start
        if self._tracks:
            return self.opened(now, watch.has_spare and not needs_every_state), None
        # A change that lasts may yet outweigh the past, so the anchor stays for a while.
        anchor = watch.anchor if now.time < 4 * watch.anchor.time else now
        return Watch(anchor, self._next_comparison(now) + now.time // 4, None, False), None

    def _compared(self, watch: Watch, now: Moment) -> Watch:
        anchor = watch.anchor
        is_due = self._has_moved(watch.anchor, now)
        if self._tracks:
            if not watch.has_spare and now.visits[:-1].min() > _DEAD * now.visits[:-1].mean():
                return self.opened(now, False)
            is_due = is_due or now.time - anchor.time >= _PATIENCE * self._stretch
        if is_due:
            return watch._replace(due=now.time + self._stretch, buffer=_empty_buffer(now.model))
        return watch._replace(anchor=anchor if self._tracks else now, due=self._next_comparison(now))

    def _has_moved(self, anchor: Moment, now: Moment) -> bool:
        """Whether a state's emission has changed by more than chance explains."""
        rows = slice(now.model.n_states, -1)
        units = np.maximum(*(natural_units(moment.model.core)[rows] for moment in (anchor, now)))
        renewed = min(4 * (now.time - anchor.time) / min(now.time, self._memory), 2)
        visits = now.visits[:-1] * min(1, self._memory / now.visits[:-1].sum())
        limits = np.maximum(_CHANCE * np.sqrt(renewed / visits), _LEAST_MOVE)
        return bool((np.abs(now.model.core.table()[rows] - anchor.model.core.table()[rows]) > limits * units).any())


def _empty_buffer(model: HMM) -> Buffer:
    return Buffer.empty((model.core.kernel.n_columns,))


def _without_stuck_readings(data: Sequences) -> Sequences:
    """Long runs of one value, made missing. A state on it gains so much that it would evict any that is in use."""
    values = as_sample(data)
    runs = np.append(0, (values[1:] != values[:-1]).any(axis=1).cumsum())
    is_stuck = np.bincount(runs)[runs] >= _STUCK
    return data._replace(values=np.where(is_stuck[:, None], np.nan, values))


def _log_likelihood(model: HMM, data: Sequences) -> float:
    return float(np.sum(model.core.log_likelihoods(data, 1)))


def _has_gained(anchor: Moment, now: Moment, data: Sequences) -> bool:
    """Twin states wander without changing the law, so where there may be some it is the likelihood that tells."""
    return _log_likelihood(now.model, data) - _log_likelihood(anchor.model, data) > 2 * now.model.core.table().size


def _replaced(now: Moment, fresh: EMRun, search: Search) -> Moment | None:
    """The fresh fit, with its states in the order of the estimate's, if that cannot come near it in one step."""
    learner = search.learner
    table = now.model.core.table()
    if fresh.rank() < search.start_run(table.copy()).advance(2, tolerance=0).rank() + fresh.price_of_a_state:
        return None
    order = learner.order(emission_part(fresh.next_table))[np.argsort(learner.order(emission_part(table)))]
    visits = np.append(fresh.occupancy[order] + 8, now.visits[-1])
    fresh_table = with_unseen_switches(renumbered(fresh.next_table, order), visits)
    initial_part(fresh_table)[:] = initial_part(table)
    return Moment(with_table(now.model, fresh_table), visits, now.time)


def _combined(anchor: Moment, now: Moment, fresh: EMRun, search: Search) -> Moment | None:
    """The anchor's states and the fresh fit's, pooled down to N, if that frees a state and serves all the data better.

    The stretch stands for all the steps since the anchor, and a sample from the anchor for all those before.
    """
    n = now.model.n_states
    learner = search.learner
    table = anchor.model.core.table()
    weight = max(now.visits[:n].sum() - anchor.visits[:n].sum(), 1) / fresh.occupancy[:n].sum()
    old = States(
        emission_part(table), anchor.visits[:n], transition_part(table) * anchor.visits[:n, None], np.eye(n, dtype=bool)
    )
    new = States(
        emission_part(fresh.next_table), weight * fresh.occupancy[:n], weight * fresh.counts[:n], np.zeros((n, n), bool)
    )
    n_past = anchor.visits[:n].sum()

    def simulated(length: int) -> Sequences:
        return anchor.model.core.reader.sequences(anchor.model.sample(length, now.time).observations, None)

    def height(model: HMM) -> float:
        recent = search.start_run(model.core.table()).advance(1, tolerance=0).earned
        return _log_likelihood(model, past) * n_past / len(past.values) + weight * recent

    past = simulated(len(search.data.values))
    best = None
    least_height = max(height(now.model), height(anchor.model)) + weight * fresh.price_of_a_state
    # Two old states that overlap lose less by being merged than their pooling loss says, so that is tried outright.
    for kept in (old, merged(learner, old, n - 1)):
        states = merged(learner, kept.joined(new), n)
        if not states.members.any(axis=1).all():
            fresh_table = table_of(states)
            learner.tied(emission_part(fresh_table))
            if (reached := height(with_table(now.model, fresh_table))) > least_height:
                best = (fresh_table, states.visits)
                least_height = reached
    if best is None:
        return None

    # Pooling gives each old state to one new one, where a few EM steps can share it out.
    fresh_table, visits = best
    past = simulated(int(min(n_past, _LONGEST_PAST)))
    values = np.vstack([as_sample(past), as_sample(search.data)])
    both = search.on(Sequences(values, np.append(0, len(past.values) + search.data.bounds)))
    refined = both.start_run(fresh_table).advance(12, tolerance=1).table
    fresh_table = max(fresh_table, refined, key=lambda rival: height(with_table(now.model, rival)))
    order = learner.order(emission_part(fresh_table))
    visits = np.append(visits[order] + 8, now.visits[-1])
    return Moment(with_table(now.model, with_unseen_switches(renumbered(fresh_table, order), visits)), visits, now.time)
