"""Short searches: for a recursive estimator's warm-up, and for starts that a simpler family finds."""

import math

from hmmfast._data.excerpts import count_observed, excerpt
from hmmfast._util.checks import Floats
from hmmfast._util.table import emission_part, initial_part, joined, transition_part
from hmmfast.emissions.mixture import MixtureLearner
from hmmfast.emissions.multivariate import MultivariateLearner
from hmmfast.learning.batch.em import EMRun
from hmmfast.learning.batch.search import Search, improves, race, with_pace

_MOST_COMPONENTS = 128  # in all states together
_FEW_COMPONENTS = 24  # which can afford several tries
_STEPS = 1 << 15


def explore(search: Search, n: int, earlier: Floats | None) -> tuple[EMRun, bool]:
    """The best fit that a short search finds, and whether it needs every state: if not, one may be yet to come."""
    stride = search.thinning(min(8, n * n // 8)) if search.chain.is_plain else 1
    tolerance = 0.2 * n
    thin = search.thinned(stride)
    if earlier is not None and thin.chain.is_plain:
        earlier = search.chain.layout(n).plain(earlier)
    count = search.learner.n_first_starts
    starts = thin.starts(n, count) if earlier is None else [with_pace(earlier, stride)]
    best = race(
        [thin.start_run(table) for table in starts],
        n_finalists=1,
        first_steps=4,
        last_steps=4 * count,
        tolerance=tolerance,
    )[0]
    penalty = (n + search.learner.n_numbers / 2) * math.log(len(thin.data.values))  # BIC's, for one state
    has_spare = False
    for attempt in range(n + 2):
        if n == 1:
            break
        fewer = thin.start_run(thin.merged(best, n - 1)).advance(2, tolerance=0)
        if improves(fewer, best, -5 * penalty) and not improves(fewer, best, -penalty):
            fewer.advance(12, tolerance, n_cycles=1)
        has_spare = improves(fewer, best, -penalty)
        # A spare state is put to use elsewhere. Even without one, the first fit may have its states misplaced.
        if not has_spare and (attempt > 0 or earlier is not None):
            break
        challenger = thin.regrouped(fewer if has_spare and n > 2 else best, n, 8, tolerance).advance(
            8, tolerance, n_cycles=1
        )
        if not improves(challenger, best, penalty / 4):
            best = max(best, challenger, key=EMRun.rank)
            break
        best = challenger
    best = max([best, *(rival.advance(8, tolerance, n_cycles=1) for rival in thin.levelled(best))], key=EMRun.rank)
    return search.start_run(with_pace(best.next_whole, 1 / stride)), not has_spare


def starts_from_simpler_families(search: Search, n: int) -> list[EMRun]:
    learner = search.learner
    if isinstance(learner, MixtureLearner) and min(n, learner.k) > 1:
        return _starts_from_components(search, learner, n)
    if isinstance(learner, MultivariateLearner) and n > 1 and learner.n_columns > 2:
        return _starts_from_fewer_covariances(search, learner, n)
    return []


def _starts_from_fewer_covariances(search: Search, learner: MultivariateLearner, n: int) -> list[EMRun]:
    """With many columns, each state's own covariance can fit whatever steps it starts with, and so holds on to them."""
    part = excerpt(search.data, _STEPS)
    runs = []
    if count_observed(part.values) == 0:
        return []
    for simpler in learner.simpler_families():
        table = explore(search.on(part, simpler), n, None)[0].advance(20, tolerance=0.01).next_table
        runs.append(
            search.start_run(
                joined(transition_part(table), learner.from_simpler(emission_part(table)), initial_part(table))
            )
        )
    return runs


def _starts_from_components(search: Search, learner: MixtureLearner, n: int) -> list[EMRun]:
    """EM cannot move a mixture's component to another state. So fit a state to each, and then group them."""
    size = n * learner.k
    part = excerpt(search.data, _STEPS)
    if size > _MOST_COMPONENTS or count_observed(part.values) < 8 * size:
        return []
    # Free variances let one state stretch over two components, and a shared one lets two states split a wide one.
    own = learner.component
    shared = learner.pooled_component
    kinds = [own, shared, own] if size <= _FEW_COMPONENTS else [own]
    fits = [explore(search.on(part, kind), size, None)[0].advance(5, tolerance=0) for kind in kinds]
    return [search.start_run(learner.folded(emission_part(fit.next_table), fit.counts[:size] + 0.01)) for fit in fits]
