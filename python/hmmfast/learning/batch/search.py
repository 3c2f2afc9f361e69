"""The search for the highest maximum: many starts, the losers dropped early, then states split and merged."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hmmfast._data.lagged_rows import with_lags_filled
from hmmfast._data.past import has_gaps
from hmmfast._data.sequences import Sequences
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, Integers
from hmmfast._util.progress import Tick
from hmmfast._util.table import emission_part, initial_part, joined, transition_part
from hmmfast.emissions.learner import Learner
from hmmfast.learning.batch.constraints import Constraints
from hmmfast.learning.batch.em import EMProblem, EMRun, floors_of
from hmmfast.learning.batch.sources import LocalData
from hmmfast.transitions.form import CONSTANT_CHAIN, ChainForm

ROUGH = 1e-3
"""In nats: the tolerance while maxima are only being compared."""

_WINDOW_ENTRIES = 1 << 20
_QUANTILE_ENTRIES = 1 << 16
_POINT_MASS = 8  # times as many readings as a value has on average
_POINT_MASS_SHARE = 0.2  # of the readings, which is enough however few values there are


def step_cost(n_steps: int, n_states: int, learner: Learner, chain: ChainForm) -> float:
    """Rough seconds for an E-step. It sets the effort, so it depends on the input alone."""
    entry = 0.05 if chain.transition is None else 3
    n_densities = n_states ** (1 + learner.example.n_earlier_states)
    return 2e-5 * (1 + chain.has_inputs) + 1e-9 * n_steps * (2 + n_densities * learner.cost + entry * n_states**2)


def start_table(emission: Floats, stay: float) -> Floats:
    """A table around these emission parameters."""
    n = emission.shape[1]
    return joined(stay * np.eye(n) + (1 - stay) / n, emission)


def with_pace(table: Floats, factor: float) -> Floats:
    """A start whose chain, if it is sticky, switches `factor` times as often."""
    n = table.shape[1]
    moves = transition_part(table) * (1 - np.eye(n)) * factor
    moves /= np.maximum(moves.sum(axis=1, keepdims=True) / (1 - 1e-4), 1)
    return joined(moves + np.diag(1 - moves.sum(axis=1)), emission_part(table))


def split(learner: Learner, table: Floats, states: Integers, is_sticky: bool, rng: "np.random.Generator") -> Floats:
    """Add a twin to each of `states`.

    Sticky twins seldom lead to each other, so they part only if whole stays differ. The others start far apart,
    with random ways in and out, and can part by what comes before and after them.
    """
    n = table.shape[1]
    parents = np.append(np.arange(n), states)
    twins = np.arange(n, n + len(states))
    shares = 1 / np.bincount(parents)[parents]
    transition = transition_part(table)[parents][:, parents] * shares
    emission = emission_part(table)[:, parents]
    if is_sticky:
        stay = table[states, states]
        crossing = stay * np.maximum((1 - stay) / n, 1e-4)
        transition[states, states] = transition[twins, twins] = stay - crossing
        transition[states, twins] = transition[twins, states] = crossing
    else:
        transition = (transition + 0.01 / n) * rng.gamma(2, size=transition.shape)
        transition /= transition.sum(axis=1, keepdims=True)
    noise = rng.standard_normal((len(emission), len(states)))
    before = emission[:, states]
    for side, direction in ((states, noise), (twins, -noise)):
        emission[:, side] = learner.nudged(before, direction)
        if not is_sticky:
            emission[:, side] = learner.nudged(emission[:, side], direction)
    return joined(transition, emission, shares / n)


class States(NamedTuple):
    """States with the counts behind them, from which they can be pooled."""

    emission: Floats
    visits: Floats
    moves: Floats
    """The expected transitions."""
    members: Mask
    """Row i says which of some original states have gone into state i."""

    def joined(self, others: "States") -> "States":
        """Side by side, with no moves between the two sets."""
        n = len(self.visits)
        size = len(self.visits) + len(others.visits)
        moves = np.zeros((size, size))
        moves[:n, :n] = self.moves
        moves[n:, n:] = others.moves
        emission = np.hstack([self.emission, others.emission])
        members = np.vstack([self.members, others.members])
        return States(emission, np.append(self.visits, others.visits), moves, members)


def merged(learner: Learner, states: States, n_wanted: int, first: int | None = None) -> States:
    """Pool the pair of states that loses least, until `n_wanted` are left. The first pair holds `first`, if given."""
    n = len(states.visits)
    emission = states.emission.copy()
    visits = states.visits + 1e-9
    losses = learner.pooling_losses(emission, states.visits)
    groups = np.eye(n)
    is_kept = np.ones(n, bool)
    for remaining in range(n - 1, n_wanted - 1, -1):
        keep, drop = divmod(int(losses.argmin()), n) if first is None else (int(losses[first].argmin()), first)
        first = None
        share = visits[keep] / (visits[keep] + visits[drop])
        emission[:, keep] = learner.pooled(emission[:, keep], emission[:, drop], share)
        visits[keep] += visits[drop]
        groups[keep] += groups[drop]
        is_kept[drop] = False
        if remaining > n_wanted:
            row = learner.pooling_loss(emission, emission[:, keep, None], visits, visits[keep])
            losses[keep] = losses[:, keep] = np.where(is_kept, row, np.inf)
            losses[drop] = losses[:, drop] = losses[keep, keep] = np.inf
    groups = groups[is_kept]
    moves = groups @ (states.moves + 0.01) @ groups.T
    return States(emission[:, is_kept], visits[is_kept], moves, groups @ states.members > 0)


def table_of(states: States) -> Floats:
    return joined(states.moves / states.moves.sum(axis=1, keepdims=True), states.emission)


class Search:
    """Over models with no zeros and nothing fixed, of any number of states."""

    is_rough = False
    """Whether an autoregression's rows are taken as they are; see `rough`."""

    def __init__(
        self,
        learner: Learner,
        data: Sequences,
        rng: "np.random.Generator",
        workers: int,
        tick: Tick,
        chain: ChainForm = CONSTANT_CHAIN,
    ) -> None:
        self.chain = chain.scaled_for(data.values)
        self.learner = learner
        self.data = data
        self.rng = rng
        self._workers = workers
        self._tick = tick
        self._problems: dict[int, EMProblem] = {}
        self._quantile_starts: dict[int, Floats] = {}

    @cached_property
    def _observed(self) -> Floats:
        sample = self.learner.sample
        return sample[~np.isnan(self.learner.example.inputs.present(sample)).all(axis=1)]

    @cached_property
    def point_masses(self) -> list[Floats]:
        """The rows of the one or two readings, if any, that are far commoner than the rest of their column."""
        if np.all(self.learner.is_counted):
            return []
        rows = self._observed[:: 1 + self._observed.size // _QUANTILE_ENTRIES]
        present = self.learner.example.inputs.present(rows)
        ordered = np.sort(present, axis=0)
        found = []
        for column in np.flatnonzero((ordered[_POINT_MASS - 1 :] == ordered[: 1 - _POINT_MASS]).any(axis=0)):
            values, counts = np.unique(ordered[~np.isnan(ordered[:, column]), column], return_counts=True)
            excess = counts / max(min(_POINT_MASS * counts.mean(), _POINT_MASS_SHARE * counts.sum()), _POINT_MASS)
            found += [(excess[at], column, values[at]) for at in np.flatnonzero(excess >= 1)]
        return [rows[present[:, column] == value] for _, column, value in sorted(found, reverse=True)[:2]]

    def start_run(self, table: Floats) -> EMRun:
        """From a whole table or a plain one."""
        n = table.shape[1]
        table = self.chain.completed(table, self.learner.size)
        self.learner.tied(self.chain.layout(n).emission(table))
        if n not in self._problems:
            is_free = np.ones(table.shape, bool)
            # With few sequences the initial law would jump to a corner, and hold the first states where they began.
            initial_part(is_free)[:] = len(self.data.bounds) > 2 * n
            source = LocalData(self.data, self._workers, is_rough=self.is_rough)
            floors = floors_of(self.learner, self.chain, table)
            # A state that is of no use may get very long stays, whose tables would cost more than the data does.
            window = max(2 * int(np.diff(self.data.bounds).max()), 512)
            constraints = Constraints(table, is_free, floors, self.chain.stays is not None, self.chain, window)
            self._problems[n] = EMProblem(self.learner, source, constraints, self._tick)
        return EMRun(self._problems[n], self._problems[n].steps.projected(table, table))

    def thinning(self, longest: int) -> int:
        """The stride, up to `longest`, at which the data still has stays of some fifty steps."""
        observed = self._observed
        if longest < 2 or len(observed) < 8192:
            return 1
        noise, near, farther, apart = (
            self.learner.distance(observed[lag:], observed[:-lag]) for lag in (1, 7, 61, len(observed) // 3)
        )
        drift = max(near, farther) - noise
        if not apart > 1.1 * noise:
            return 1
        return max(1, int(min(longest, len(observed) / 4096, 1.3 * (apart - noise) / drift if drift > 0 else longest)))

    def thinned(self, stride: int) -> "Search":
        """Every stride-th step, cut into sequences: twin states forget too slowly for one to fill the lanes."""
        rough = self.rough()
        values = np.ascontiguousarray(rough.data.values[::stride])
        cuts = np.linspace(0, len(values), min(16, len(values) // 256) + 1).astype(np.int64)
        return rough.on(Sequences(values, np.union1d(cuts, -(-self.data.bounds // stride))))

    def on(self, data: Sequences, learner: Learner | None = None) -> "Search":
        search = Search(learner or self.learner, data, self.rng, self._workers, self._tick, self.chain)
        search.is_rough = self.is_rough
        return search

    def rough(self) -> "Search":
        """A far quicker search: with a plain chain for a semi-Markov one, or with an autoregression's gaps filled."""
        if self.chain.stays is not None:
            return Search(self.learner, self.data, self.rng, self._workers, self._tick)
        if self.is_rough or not has_gaps(self.data.values, self.learner.example.n_lags):
            return self
        rows = with_lags_filled(self.data.values, self.learner.example.n_lags)
        search = self.on(self.data._replace(values=rows))
        search.is_rough = True
        return search

    def quantile_start(self, n: int) -> Floats:
        """Sticky states, each on an equal share of the sorted observations."""
        if n not in self._quantile_starts:
            self._quantile_starts[n] = self._by_quantiles(n)
        return self._quantile_starts[n].copy()

    def _by_quantiles(self, n: int) -> Floats:
        n_rows = min(2048, max(_QUANTILE_ENTRIES // self._observed.shape[1], 32 * n))
        observed = self._observed[:: max(1, len(self._observed) // n_rows)]
        ranks = np.linspace(0, len(observed) - 1, n * max(1, len(observed) // n)).astype(np.intp)
        ordered = observed[np.argsort(observed[:, 0], kind="stable")[ranks]]
        return start_table(self.learner.local(ordered.reshape(n, -1, observed.shape[1])), 0.9)

    def random_start(self, n: int, width: int, spreads: bool) -> Floats:
        """States fitted to random windows, and as sticky as those are long. `spreads` seeds them as k-means++ does."""
        observed = self._observed
        learner = self.learner
        rng = self.rng
        width = max(1, min(width, len(observed) // (2 * n)))
        n_windows = max(n, min(16 * n, _WINDOW_ENTRIES // (width * observed.shape[1] + learner.size))) if spreads else n
        firsts = rng.integers(0, len(observed) - width + 1, n_windows)
        local = learner.local(observed[firsts[:, None] + np.arange(width)])
        chosen = list(range(1 if spreads else n))
        distance = np.full(n_windows, np.inf)
        while len(chosen) < n:
            distance = np.minimum(distance, learner.pooling_loss(local, local[:, chosen[-1:]], 1.0, 1.0))
            weights = np.cumsum(np.maximum(distance, 1e-9) ** 2)
            chosen.append(int(np.searchsorted(weights, rng.random() * weights[-1])))
        if width > 1:
            return start_table(local[:, chosen], 1 - 0.5 / width)
        table = start_table(learner.scattered(local[:, chosen], rng), rng.choice([0, 0, 0.5]))
        transition_part(table)[:] = (transition_part(table) + rng.dirichlet(np.full(n, 0.7), n)) / 2
        return table

    def starts(self, n: int, count: int) -> Iterator[Floats]:
        if count == 0:
            return
        yield self.quantile_start(n)
        widths = [width for width in (16, 1, 128, 4, 1, 1024, 48) if width == 1 or 4 * n * width <= len(self._observed)]
        for index in range(count - 1):
            yield self.random_start(n, widths[index % len(widths)], index // len(widths) % 3 != 2)

    def merged(self, run: EMRun, n_wanted: int, first: int | None = None) -> Floats:
        """A start with fewer states."""
        n = run.problem.n_states
        states = States(emission_part(run.next_table), run.occupancy[:n], run.counts[:n], np.eye(n, dtype=bool))
        return table_of(merged(self.learner, states, n_wanted, first))

    def levelled(self, run: EMRun) -> list[EMRun]:
        """On rounded readings, a state that is a little wider takes all the odd values, and the others then collapse.

        So a fit with unearned narrowness gets a rival in which all start equally wide.
        """
        if not run.support.unearned.any():
            return []
        table = run.table
        return [
            self.start_run(
                joined(transition_part(table), self.learner.levelled(emission_part(table)), initial_part(table))
            )
        ]

    def on_point_masses(self, run: EMRun) -> list[EMRun]:
        """Rivals with a state on a point mass, such as a limit at which readings clip. A split seldom finds one."""
        if not self.point_masses:
            return []
        others = emission_part(self.merged(run, run.problem.n_states - 1))
        own = [self.learner.local(rows[None]) for rows in self.point_masses]
        return [self.start_run(start_table(np.hstack([others, state]), 0.8)) for state in own]

    def regrouped(self, run: EMRun, n_wanted: int, n_steps: int, tolerance: float, is_sticky: bool = True) -> EMRun:
        """Split every state, or as many as there is room for; let the larger model settle, and merge it down."""
        n = run.problem.n_states
        room = max(self.learner.most_states, n_wanted) - n
        if room == 0:
            fewer = self.start_run(self.merged(run, n - 1, int(self.rng.integers(n)))).advance(2, tolerance)
            return self.regrouped(fewer, n_wanted, n_steps, tolerance, is_sticky)
        states = np.arange(n) if room >= n else self.rng.choice(n, room, replace=False)
        larger = self.start_run(split(self.learner, run.table, states, is_sticky, self.rng))
        return self.start_run(self.merged(larger.advance(n_steps, tolerance, n_cycles=1), n_wanted))

    def alternating(self, run: EMRun, state: int) -> EMRun:
        """With one more state: this one is split into twins that take turns, as in a series with a period of two.

        EM seldom gets there by itself, since twins that nearly alternate soon lose count.
        """
        table = split(self.learner, run.table, np.array([state]), True, self.rng)
        twins = [state, run.problem.n_states]
        table[np.ix_(twins, twins)] = table[np.ix_(twins[::-1], twins)]
        return self.start_run(table)

    def exchanged(self, run: EMRun, is_sticky: bool, tolerance: float) -> EMRun:
        """Split one random state, and merge another with the one nearest to it."""
        n = run.problem.n_states
        if n >= self.learner.most_states:
            return self.regrouped(run, n, 2, tolerance, is_sticky)
        larger = self.start_run(split(self.learner, run.table, self.rng.integers(n, size=1), is_sticky, self.rng))
        return self.start_run(self.merged(larger.advance(20, tolerance, n_cycles=1), n, int(self.rng.integers(n))))


def race(runs: list[EMRun], n_finalists: int, first_steps: int, last_steps: int, tolerance: float) -> list[EMRun]:
    """Give all a few steps, then the better half twice as many, and so on. Returns the finalists, best first."""
    n_steps = first_steps
    while True:
        is_final = len(runs) <= n_finalists
        for run in runs:
            run.advance(last_steps if is_final else min(n_steps, last_steps), tolerance)
        runs = distinct(runs, tolerance)
        if is_final:
            return runs
        runs = runs[: max(n_finalists, (len(runs) + 1) // 2)]
        n_steps = 2 * n_steps


def distinct(runs: list[EMRun], tolerance: float) -> list[EMRun]:
    """Best first, without those that have reached the same height as a better one."""
    ranked = sorted(runs, key=EMRun.rank, reverse=True)
    heights = [np.inf] + [run.log_likelihood for run in ranked]
    return [
        run for run, above in zip(ranked, heights, strict=False) if abs(above - run.log_likelihood) > tolerance
    ] or ranked[:1]


def improves(challenger: EMRun, holder: EMRun, margin: float) -> bool:
    return challenger.rank() - margin > holder.rank()
