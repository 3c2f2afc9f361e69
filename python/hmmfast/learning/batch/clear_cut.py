"""A short search that can tell when no longer one is needed.

A rival maximum gives up some distinction between the leader's states, and makes another. So there is none if merging
any two states loses far more than splitting one gains. That is a better guide than the agreement of starts, many of
which can end in the same lesser maximum.
"""

import math

import numpy as np

from hmmfast._data.excerpts import count_observed, excerpt
from hmmfast._util.table import transition_part
from hmmfast.learning.batch.em import EMRun
from hmmfast.learning.batch.exploring import starts_from_simpler_families
from hmmfast.learning.batch.search import Search, improves, split

_N_STARTS = 3
_STEPS_A_STATE = 2048  # of the excerpt on which the starts race
_TOLERANCE = 0.1  # nats
_MARGIN = 2  # times the gain of a split, which a few steps underestimate
_BY_CHANCE = 0.7  # nats for a needless parameter: more than a half, since twins can choose how to part
_DEVIATIONS = 5  # of that gain
_AMPLY = 3  # times the loss that is needed: no second look is taken
_STICKY = 0.7  # the least probability of staying


def clear_cut_maximum(search: Search, n: int) -> tuple[EMRun, bool]:
    """The best fit that the short search finds, and whether it is beyond doubt."""
    leader = _first_leader(search, n)
    for _ in range(n + 2):
        if leader.log_likelihood == -np.inf:
            break
        fewer = search.start_run(search.merged(leader, n - 1)).advance(3, _TOLERANCE)
        larger = max(_splits(search, leader), key=lambda run: run.log_likelihood)
        needed = _loss_needed(leader, larger)
        if leader.log_likelihood - fewer.log_likelihood > _AMPLY * needed:
            return leader, not leader.support.unearned.any()
        loss = leader.log_likelihood - fewer.advance(12, _TOLERANCE, n_cycles=1).log_likelihood
        challenger = search.start_run(search.merged(larger, n)).advance(20, _TOLERANCE, n_cycles=1)
        if not improves(challenger, leader, 1):
            leader = max(leader, challenger, key=EMRun.rank)
            return leader, loss > needed and not leader.support.unearned.any()
        leader = challenger
    return leader, False


def can_be_clear_cut(search: Search, n: int) -> bool:
    """Splits and mergers show little of coefficients, of point masses, or of where a mixture's components belong."""
    learner = search.learner
    has_coefficients = not search.chain.is_plain or learner.example.has_linear or learner.example.n_lags
    if has_coefficients or learner.n_inner_starts or search.point_masses:
        return False
    return 1 < n <= learner.most_states // 2


def _first_leader(search: Search, n: int) -> EMRun:
    part = excerpt(search.data, _STEPS_A_STATE * n)
    short = search if part is search.data or count_observed(part.values) == 0 else search.on(part)
    runs = [*map(short.start_run, short.starts(n, _N_STARTS)), *starts_from_simpler_families(short, n)]
    for n_steps, n_kept in (3, 2), (7, 1):
        runs = sorted(runs, key=lambda run: -run.advance(n_steps, _TOLERANCE, n_cycles=1).log_likelihood)[:n_kept]
    leader = runs[0].advance(40, _TOLERANCE, n_cycles=1)
    return leader if short is search else search.start_run(leader.table).advance(40, _TOLERANCE, n_cycles=1)


def _splits(search: Search, leader: EMRun) -> list[EMRun]:
    """Every state in two, with sticky twins; and with twins that part by what comes before them, where those may."""
    states = np.arange(leader.problem.n_states)
    is_sticky = transition_part(leader.table).diagonal().min() > _STICKY and not np.any(search.learner.is_counted)
    tables = [split(search.learner, leader.table, states, kind, search.rng) for kind in (True, False)[: 2 - is_sticky]]
    return [search.start_run(table).advance(10, _TOLERANCE, n_cycles=1) for table in tables]


def _loss_needed(leader: EMRun, larger: EMRun) -> float:
    """What the cheapest merger must cost, given a fit in which every state has been split."""
    n = leader.problem.n_states
    n_added = 3 * n - 1 + leader.problem.learner.n_numbers  # parameters, for each split
    gain = larger.log_likelihood - leader.log_likelihood
    best_split = max(gain - (n - 1) * n_added * _BY_CHANCE, gain / n, 0)
    return _MARGIN * best_split + _DEVIATIONS * math.sqrt(n_added)
