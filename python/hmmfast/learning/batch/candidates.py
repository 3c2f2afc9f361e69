"""How a batch fit spends its effort on the search for the highest maximum."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from hmmfast._data.excerpts import excerpt
from hmmfast._data.sequences import Sequences
from hmmfast._inference.gaps.bridge import depth_for
from hmmfast._util.checks import Floats
from hmmfast._util.table import emission_part, joined, renumbered, transition_part
from hmmfast.learning.batch.clear_cut import can_be_clear_cut, clear_cut_maximum
from hmmfast.learning.batch.em import EMRun
from hmmfast.learning.batch.exploring import starts_from_simpler_families
from hmmfast.learning.batch.final_stage import FinalStage
from hmmfast.learning.batch.labels import counted_starts, is_supervised, matched_starts
from hmmfast.learning.batch.search import ROUGH, Search, distinct, improves, race, step_cost
from hmmfast.transitions.stays import LONGEST_WINDOW, too_long

SEARCH_STEPS = 1 << 17
"""The starts race on an excerpt of the data this long."""

# Roughly, for the starts and again for each round of regrouping, unless the least search takes longer.
_SECONDS = 0.7
_EARNEST_SECONDS = 2e-3  # for an E-step of the search across an autoregression's gaps, or with durations
_STAYS_IN_AN_EXCERPT = 10  # of each state
_STARTS_A_STATE = 6  # in a heat
_AGREEING_HEATS = 3
_OFF_CORNER = 1e-6  # of a first state
_UNLIKELY_START = 1e-3  # a probability which no refit will make the highest
_SAME_HEIGHT = 0.02  # nats
_FEWEST_STEPS = 100  # that are affordable, or else only the plain chain's maxima are tried with durations


def candidates(stage: FinalStage, data: Sequences, search: Search, restarts: int | None, max_iter: int) -> list[EMRun]:
    """Climbs of the task, best first."""
    n = stage.problem.n_states
    if stage.start is not None:
        starts = [stage.form, *search.starts(n, (restarts or 0) if search.learner.size else 0)]
    elif stage.source.labels is not None and is_supervised(stage.source.labels, n):
        starts = counted_starts(stage.learner, data, stage.source.labels, stage.form, search.rng)
    else:
        starts = _best_tables(stage, data, search, restarts)
    runs = [stage.start_run(table) for table in starts]
    return (
        race(runs, n_finalists=3, first_steps=20, last_steps=min(300, max_iter), tolerance=ROUGH / 10)
        if len(runs) > 1
        else runs
    )


def _best_tables(stage: FinalStage, data: Sequences, search: Search, restarts: int | None) -> list[Floats]:
    n = stage.problem.n_states
    rough = search.rough()
    affordable = _SECONDS / step_cost(len(search.data.values), n, stage.learner, rough.chain)
    is_cheap = step_cost(len(data.values), n, stage.learner, stage.chain) < _SECONDS / 10
    stays = stage.chain.stays
    finalists, is_clear_cut = [], False
    if restarts is None and rough is search and stage.source.labels is None and can_be_clear_cut(search, n):
        leader, is_clear_cut = clear_cut_maximum(search, n)
        finalists = [leader]
    if not is_clear_cut:
        tables = [run.whole for run in finalists]
        finalists = _finalists(rough, n, restarts, affordable if stays is None else affordable / 4, *tables)
    if stays is not None and stays.durations is not None and len(data.values) > LONGEST_WINDOW:
        plain = rough.on(data).start_run(finalists[0].table).advance(4, ROUGH)
        if _longest_stay(plain, data) > LONGEST_WINDOW + stays.minimums.max():
            raise too_long("y has")
    if stays is not None and not stays.has_one_minimum:
        return [renumbered(run.table, stage.learner.order(emission_part(run.table))) for run in finalists[:6]]
    if rough is not search:
        finalists = _finalists_in_earnest(search, finalists, restarts)
    elif n > 1 and restarts != 0 and search.data is not data and is_cheap:
        # The excerpt may have missed a state.
        whole = search.on(data)
        best = whole.start_run(finalists[0].whole).advance(100, 10 * ROUGH)
        finalists = distinct([best, *_regroup(whole, best, 0)], ROUGH)[:1]
    if stage.source.labels is not None:
        return matched_starts(stage.learner, data, stage.source.labels, finalists[0].whole, stage.chain)
    # Freeing the initial law is worth at most log N for each sequence, so it can reorder only close rivals.
    close = [run.whole for run in finalists if not improves(finalists[0], run, 3 * np.log(n))][:6]
    if len(data.bounds) > 2 or stage.is_stationary or stage.chain.opening:
        return close
    # The likelihood of one sequence has a maximum for each state that it may begin in.
    corners = np.eye(n) + _OFF_CORNER
    if is_clear_cut and search.data is data:
        first_law = finalists[0].counts[n]
        corners = corners[(first_law > _UNLIKELY_START) & (first_law < first_law.max())]
    elif affordable <= 200 * n * (1 if rough is search else 40):
        return close
    return close + [joined(transition_part(own), emission_part(own), law) for own in close[:2] for law in corners]


def _finalists(search: Search, n: int, restarts: int | None, affordable: float, *tables: Floats) -> list[EMRun]:
    """From `tables`, and as many starts as `affordable` E-steps allow."""
    count = restarts + 1 if restarts is not None else int(np.clip(affordable / 60, 8, 100 * n)) if n > 1 else 1
    finalists = _heats(search, n, count, tables, stops_early=restarts is None)
    if n == 1 or restarts == 0:
        return finalists
    rivals = [*starts_from_simpler_families(search, n), *search.on_point_masses(finalists[0])]
    finalists = distinct(finalists + [rival.advance(200, ROUGH) for rival in rivals], ROUGH)
    return distinct(finalists + _regroup(search, finalists[0], affordable), ROUGH)


def _heats(search: Search, n: int, count: int, tables: Sequence[Floats], stops_early: bool) -> list[EMRun]:
    """Race `count` starts a few at a time; or only until enough of those heats have been won at the same height."""
    starts = chain(tables, search.starts(n, count))
    size = max(_STARTS_A_STATE * n, 8 + len(tables)) if stops_early else None
    finalists: list[EMRun] = []
    winners = []
    while runs := [search.start_run(table) for table in islice(starts, size)]:
        best = race(runs, n_finalists=2 + len(runs) // 20, first_steps=10, last_steps=200, tolerance=ROUGH)
        finalists += best
        winners.append(best[0].rank())
        # On rounded or clipped readings the highest maxima have narrow basins, however many starts agree on another.
        is_smooth = not search.point_masses and not any(run.support.unearned.any() for run in finalists)
        if is_smooth and sum(rank > max(winners) - _SAME_HEIGHT for rank in winners) >= _AGREEING_HEATS:
            break
    return distinct(finalists, ROUGH)


def _finalists_in_earnest(search: Search, rough: list[EMRun], restarts: int | None) -> list[EMRun]:
    """The true likelihood has maxima that a rough one lacks. It costs far more, so it is searched on less data."""
    n = rough[0].problem.n_states
    tables = [run.table for run in rough[:3]]
    stays = search.chain.stays
    cost_of_a_step, shortest = 2e-7 + 3e-8 * n ** (depth_for(n) + 1), 1024
    if stays is not None:
        longest = _longest_stay(rough[0], search.data)
        cost_of_a_step = n * (5e-8 + (0 if stays.durations is None else 5e-9 * longest))
        shortest = _STAYS_IN_AN_EXCERPT * n * max(longest, int(stays.minimums[0]))
    part = search.on(excerpt(search.data, max(int(_EARNEST_SECONDS / cost_of_a_step), shortest)))
    affordable = _SECONDS / (2e-4 + cost_of_a_step * len(part.data.values))
    if stays is not None and affordable < _FEWEST_STEPS:
        return race([search.start_run(table) for table in tables], 1, first_steps=6, last_steps=6, tolerance=ROUGH)
    finalists = _finalists(part, n, restarts, affordable, *tables)
    if part.data is search.data:
        return finalists
    # The excerpt may have missed a state.
    return race(
        [search.start_run(table) for table in (finalists[0].table, tables[0])],
        n_finalists=1,
        first_steps=6,
        last_steps=6,
        tolerance=ROUGH,
    )


def _longest_stay(run: EMRun, data: Sequences) -> int:
    """Of the states' means, as far as the data shows them."""
    means = 1 / (1 + 1e-9 - transition_part(run.table).diagonal())
    return int(min(np.minimum(means, run.occupancy[:-1]).max(), np.diff(data.bounds).max()))


def _regroup(search: Search, best: EMRun, affordable: float) -> list[EMRun]:
    """Split and merge states, in as many ways as `affordable` E-steps allow, until a round brings no gain."""
    n = best.problem.n_states
    found: list[EMRun] = []
    n_exchanges = int(min(4 * n * n, affordable / 80))
    for _ in range(n + 2):
        runs = [search.regrouped(best, n, 20, ROUGH, is_sticky) for is_sticky in (True, False)]
        runs += search.levelled(best)
        runs += [search.exchanged(best, index % 2 == 0, ROUGH) for index in range(n_exchanges)]
        if n > 2:
            # Two states that share one job are best merged first.
            fewer = search.start_run(search.merged(best, n - 1)).advance(10, ROUGH)
            runs.append(search.regrouped(fewer, n, 20, ROUGH))
        found += race(runs, n_finalists=2 + n_exchanges // 20, first_steps=10, last_steps=200, tolerance=ROUGH)
        leader = max(found, key=EMRun.rank)
        if not improves(leader, best, 0.01 if affordable > 2000 else 1):
            break
        best = leader
    if affordable > 100 * n:
        fewer = search.start_run(search.merged(best, n - 1)).advance(10, ROUGH)
        turns = [search.alternating(fewer, state) for state in range(n - 1) for _ in range(3)]
        found += race(turns, n_finalists=1, first_steps=10, last_steps=200, tolerance=ROUGH)
    return found
