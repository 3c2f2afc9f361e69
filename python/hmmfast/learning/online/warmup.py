"""How a recursive estimator finds its own start: batch fits on a buffer, until the data has shown every state."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast._data.excerpts import as_sample, excerpt
from hmmfast._data.inputs import Observed
from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, Integers, require
from hmmfast._util.table import emission_part, initial_part, joined, transition_part
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.emissions.learner import Learner, learner_of
from hmmfast.emissions.support import FLOOR_IN_CELLS
from hmmfast.learning.batch.em import EMRun
from hmmfast.learning.batch.exploring import explore, starts_from_simpler_families
from hmmfast.learning.batch.search import Search
from hmmfast.learning.scores import NO_STARTS
from hmmfast.model import HMM, model_of, with_table
from hmmfast.storage import stored_array
from hmmfast.transitions.form import CONSTANT_CHAIN, ChainForm

_LONGEST = 1 << 17
_STRIDE = 1 << 14  # between the later fits
_CLEAR = 0.88  # the mean posterior probability of the likeliest state
_WILD = 4  # times as far out as the others, as in hmmcore.fitting.online
_LIFTED = 6  # events


class Buffer(NamedTuple):
    """The observations so far. Later buffers only append, so they can share the array."""

    storage: Floats
    length: int
    starts: Integers

    @classmethod
    def empty(cls, columns: tuple[int, ...]) -> "Buffer":
        return cls(np.empty((0, *columns)), 0, NO_STARTS)

    @classmethod
    def restored(cls, fields: dict[str, Any], columns: tuple[int, ...]) -> "Buffer":
        values = stored_array("values", fields["values"], (len(fields["values"]), *columns))
        starts = stored_array("starts", fields["starts"], (-1,), np.int64)
        require((np.diff(starts, prepend=-1) > 0) & (starts < len(values)), "starts", starts, "a later row")
        return cls(values, len(values), starts)

    def fields(self) -> dict[str, Any]:
        return {"values": self.values, "starts": self.starts}

    @property
    def values(self) -> Floats:
        return self.storage[: self.length]

    def extended(self, values: NDArray[Any], starts: Integers) -> "Buffer":
        storage = self.storage
        end = self.length + len(values)
        if end > len(storage):
            storage = np.empty((2 * end, *storage.shape[1:]))
            storage[: self.length] = self.values
        storage[self.length : end] = values.reshape(-1, *storage.shape[1:])
        return Buffer(storage, end, np.append(self.starts, starts + self.length) if len(starts) else self.starts)

    def is_idle(self) -> bool:
        """Whether no column has shown two values."""
        return not (np.fmin.reduce(self.values) < np.fmax.reduce(self.values)).any()

    def tail(self, length: int) -> "Buffer":
        first = self.length - length
        return Buffer(self.values[first:].copy(), length, self.starts[self.starts >= first] - first)

    def sequences(self) -> Sequences:
        later = self.starts[self.starts > 0]
        return Sequences(self.values, np.concatenate([[0], later, [self.length]]) if len(later) else None)


class Plan:
    """The lengths of the buffer at which to fit: a few short ones, and then until every state has been seen."""

    def __init__(self, n_states: int, memory: float) -> None:
        self.shortest = min(max(8192, 1 << math.ceil(math.log2(300 * n_states**2))), 1 << 15)
        self.longest = _LONGEST
        if memory < math.inf:
            # Older data has drifted, and would blur the states.
            self.shortest = self.longest = int(min(max(4 * memory, 256 * n_states), self.shortest))

    def next_fit(self, length: int) -> int:
        if length >= self.shortest:
            return (length // _STRIDE + 1) * _STRIDE
        return next((early for early in (16, 128, 1024) if length < early <= self.shortest / 2), self.shortest)


class Start(NamedTuple):
    """What the recursion starts from."""

    model: HMM
    visits: Floats
    """What the model is worth: the visits to each state, then to the initial law."""
    floors: Floats
    """Of the emission's numbers, (K, 1), as a batch fit has them."""


class Refit(NamedTuple):
    start: Start
    is_final: bool
    is_ambiguous: bool
    """The states overlap so much that EM would be slow."""
    has_spare: bool
    """One state less would do."""


def floors_in(learner: Learner) -> Floats:
    return np.broadcast_to(learner.floors(), (learner.size, 1))


def search_of(
    data: Sequences, buffer: Buffer, example: Family, seed: int, workers: int, chain: ChainForm = CONSTANT_CHAIN
) -> Search:
    """`data` is the buffer's, less some readings. Those are too few to be worth summing over as gaps."""
    search = Search(
        learner_of(example, as_sample(data)), data, np.random.default_rng(seed), workers, lambda: None, chain
    )
    search.is_rough = not has_gaps(buffer.values, example.n_lags)
    return search


def refit(
    buffer: Buffer, example: Family, chain: ChainForm, n_states: int, plan: Plan, current: HMM | None, workers: int
) -> Refit:
    """Quick until the buffer is long enough to end the warm-up, and thorough from then on."""
    n = n_states
    whole = buffer.sequences()
    data = without_strays(whole, example)
    search = search_of(data, buffer, example, buffer.length, workers, chain)
    is_thorough = buffer.length >= plan.shortest
    is_final = False
    needs_every_state = False
    if is_thorough:
        earlier = None if current is None or buffer.length == plan.shortest else current.core.table()
        best, needs_every_state = explore(search, n, earlier)
        is_final = needs_every_state or buffer.length >= plan.longest
        if not needs_every_state and data is not whole:
            # The strays may be what the spare state is for, unless they are a mere handful.
            rival = explore(with_strays := search_of(whole, buffer, example, buffer.length, workers, chain), n, None)[0]
            if not rival.support.is_handful.any():
                search = with_strays
                best = rival
        if (is_final or earlier is None) and (rivals := starts_from_simpler_families(search, n)):
            best = max((run.advance(8, 0.2 * n, n_cycles=1) for run in [best, *rivals]), key=EMRun.rank)
        best.advance(len(best.history) + (60 if is_final else 3), 0.01 * n, n_cycles=1)
    else:
        best = search.start_run(search.quantile_start(n)).advance(4 if buffer.length < 1000 else 8, 1, n_cycles=1)
    learner = search.learner
    layout = best.problem.layout
    table = _off_the_boundary(best) if is_final else best.next_whole
    order = learner.order(layout.emission(table))
    visits = np.append(best.occupancy[order] + 8, best.occupancy[n] + n)
    table = with_unseen_switches(chain.renumbered(table, order), visits)
    initial_part(table)[:] = (initial_part(table) * best.occupancy[n] + 1) / visits[n]
    table = search.chain.steadied(table, visits)
    is_stationary = chain.stays is not None or (data.offsets is None and chain.is_plain)
    model = model_of(table, learner.example, is_stationary, form=chain)
    is_ambiguous = is_thorough and model.core.smooth(excerpt(data, 4096), 1).posterior.max(axis=1).mean() < _CLEAR
    return Refit(Start(model, visits, floors_in(learner)), is_final, bool(is_ambiguous), not needs_every_state)


def with_idle_steps(start: Start, buffer: Buffer, n_idle: int) -> Start:
    """With that many more stays in the state of the buffer's first rows, for an idle beginning that it has dropped."""
    if n_idle <= 0:
        return start
    model = start.model
    visits = start.visits.copy()
    table = start.model.core.table()
    state = (
        model.core.kernel.log_densities(as_sample(buffer.sequences())[:256, : model.core.kernel.n_columns])
        .sum(axis=0)
        .argmax()
    ) % model.n_states
    table[state] *= visits[state] / (visits[state] + n_idle)
    table[state, state] += 1 - table[state].sum()
    visits[state] += n_idle
    return Start(with_table(model, table), visits, start.floors)


def with_unseen_switches(table: Floats, visits: Floats) -> Floats:
    """A switch that has not been seen yet must stay possible."""
    n = table.shape[1]
    transition = (transition_part(table) * visits[:n, None] + 0.1) / (visits[:n, None] + 0.1 * n)
    return joined(transition, emission_part(table), initial_part(table))


def _off_the_boundary(run: EMRun) -> Floats:
    """The fit, with each probability or rate of a few events raised to some more, where that costs next to nothing.

    It does if other states can pass for those events. The recursion's steps are in proportion to such a number, so it
    would take very long to leave zero by itself. The variance of rounded readings likewise gets a few neighbours.
    """
    problem = run.problem
    layout = problem.layout
    table = run.next_whole.copy()
    lifted = _LIFTED / (layout.exposures(run.occupancy, len(table)) + 1)
    widening = np.minimum(3 * layout.emission(lifted), 0.01) / FLOOR_IN_CELLS**2
    with_neighbours = floors_in(problem.learner) * widening**problem.learner.floor_powers
    layout.emission(table)[:] = problem.learner.tied(np.maximum(layout.emission(table), with_neighbours))
    is_small = (table < lifted) & (lifted < 0.1)
    layout.emission(is_small)[:] &= problem.learner.is_counted
    layout.transition(is_small)[:] &= problem.chain.transition is None
    layout.opening(is_small)[:] = False
    if not is_small.any():
        return table
    probe = problem.steps.projected(np.where(is_small, lifted, table), table)
    # An EM step takes back the share of the events that the data plainly denies.
    is_cheap = is_small & (problem.step(probe)[1] > 0.8 * probe)
    return problem.steps.projected(np.where(is_cheap, lifted, table), table)


def without_strays(data: Sequences, example: Family, reach: float = _WILD) -> Sequences:
    """With a few readings, `reach` times as far out as all the others, made missing. They would claim a state."""
    if isinstance(example, Categorical):
        return data
    values = as_sample(data)
    n_strays = 1 + len(values) // 1500
    is_stray = np.zeros(values.shape, bool)
    for index, (source, column) in enumerate(zip(example.sources(), values.T, strict=False)):
        seen = column[column == column]
        if isinstance(source, Observed) and len(seen) > 20:
            low, high = np.partition(seen, [n_strays, -1 - n_strays])[[n_strays, -1 - n_strays]]
            is_stray[:, index] = (low < high) & (np.abs(column - (low + high) / 2) > reach * (high - low) / 2)
    if not is_stray.any():
        return data
    return data._replace(values=np.where(is_stray, np.nan, values).reshape(data.values.shape))
