"""How a batch fit spends its effort on the search for the highest maximum."""

import numpy as np

from hmmfast._checks import Floats
from hmmfast._gaps.bridge import depth_for
from hmmfast.learning.em import Climb
from hmmfast.learning.exploring import starts_from_simpler_families
from hmmfast.learning.labels import counted_starts, is_supervised, matched_starts
from hmmfast.learning.search import ROUGH, Search, distinct, improves, race, step_cost
from hmmfast.learning.task import Task
from hmmfast.learning.training import excerpt

SEARCH_STEPS = 1 << 17
"""The starts race on an excerpt of the data this long."""

# Roughly, for the starts and again for each round of regrouping, unless the least search takes longer.
_SECONDS = 0.7
_GAP_SECONDS = 2e-3  # for an E-step of the search across an autoregression's gaps


def candidates(task: Task, search: Search, restarts: int | None, max_iter: int) -> list[Climb]:
    """Climbs of the task, best first."""
    n = task.problem.n_states
    if task.start is not None:
        starts = [task.form, *search.starts(n, (restarts or 0) if search.family.size else 0)]
    elif task.labels is not None and is_supervised(task.labels, n):
        starts = counted_starts(task.family, task.data, task.labels, task.form, search.rng)
    else:
        starts = _best_tables(task, search, restarts)
    climbs = [task.climb(raw) for raw in starts]
    return race(climbs, 3, 20, min(300, max_iter), ROUGH / 10) if len(climbs) > 1 else climbs


def _best_tables(task: Task, search: Search, restarts: int | None) -> list[Floats]:
    n, data, rough = task.problem.n_states, task.data, search.rough()
    affordable = _SECONDS / step_cost(len(search.data.values), n, task.family)
    is_cheap = step_cost(len(data.values), n, task.family) < _SECONDS / 10
    finalists = _finalists(rough, n, restarts, affordable)
    if rough is not search:
        finalists = _finalists_across_gaps(search, finalists, restarts)
    elif n > 1 and restarts != 0 and search.data is not data and is_cheap:
        # The excerpt may have missed a state.
        whole = search.on(data)
        best = whole.climb(finalists[0].raw).run(100, 10 * ROUGH)
        finalists = distinct([best, *_regroup(whole, best, 0)], ROUGH)[:1]
    if task.labels is not None:
        return matched_starts(task.family, data, task.labels, finalists[0].raw)
    # Freeing the initial law is worth at most log N for each sequence, so it can reorder only close rivals.
    close = [climb.raw for climb in finalists if not improves(finalists[0], climb, 3 * np.log(n))][:6]
    if len(data.bounds) == 2 and not task.is_stationary and affordable > 200 * n * (1 if rough is search else 40):
        close += [np.vstack([raw[:-1], corner + 1e-6]) for raw in close[:2] for corner in np.eye(n)]
    return close


def _finalists(search: Search, n: int, restarts: int | None, affordable: float, *tables: Floats) -> list[Climb]:
    """From `tables`, and as many starts as `affordable` E-steps allow."""
    count = restarts + 1 if restarts is not None else int(np.clip(affordable / 60, 8, 100 * n)) if n > 1 else 1
    climbs = [search.climb(raw) for raw in (*tables, *search.starts(n, count))]
    finalists = race(climbs, 2 + count // 20, 10, 200, ROUGH)
    if n == 1 or restarts == 0:
        return finalists
    rivals = [rival.run(200, ROUGH) for rival in starts_from_simpler_families(search, n)]
    finalists = distinct(finalists + rivals, ROUGH)
    return distinct(finalists + _regroup(search, finalists[0], affordable), ROUGH)


def _finalists_across_gaps(search: Search, rough: list[Climb], restarts: int | None) -> list[Climb]:
    """The true likelihood has maxima that a rough one lacks. It costs far more, so it is searched on less data."""
    n, tables = rough[0].problem.n_states, [climb.raw for climb in rough[:3]]
    cost_of_a_step = 2e-7 + 3e-8 * n ** (depth_for(n) + 1)
    part = search.on(excerpt(search.data, max(int(_GAP_SECONDS / cost_of_a_step), 1024)))
    affordable = _SECONDS / (2e-4 + cost_of_a_step * len(part.data.values))
    finalists = _finalists(part, n, restarts, affordable, *tables)
    if part.data is search.data:
        return finalists
    # The excerpt may have missed a state.
    return race([search.climb(raw) for raw in (finalists[0].raw, tables[0])], 1, 6, 6, ROUGH)


def _regroup(search: Search, best: Climb, affordable: float) -> list[Climb]:
    """Split and merge states, in as many ways as `affordable` E-steps allow, until a round brings no gain."""
    n, found = best.problem.n_states, list[Climb]()
    n_exchanges = int(min(4 * n * n, affordable / 80))
    for _ in range(n + 2):
        climbs = [search.regrouped(best, n, 20, ROUGH, is_sticky) for is_sticky in (True, False)]
        climbs += search.levelled(best)
        climbs += [search.exchanged(best, index % 2 == 0, ROUGH) for index in range(n_exchanges)]
        if n > 2:
            # Two states that share one job are best merged first.
            fewer = search.climb(search.merged(best, n - 1)).run(10, ROUGH)
            climbs.append(search.regrouped(fewer, n, 20, ROUGH))
        found += race(climbs, 2 + n_exchanges // 20, 10, 200, ROUGH)
        leader = max(found, key=Climb.rank)
        if not improves(leader, best, 0.01 if affordable > 2000 else 1):
            break
        best = leader
    return found
