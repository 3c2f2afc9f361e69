"""Short searches: for a recursive estimator's warm-up, and for starts that a simpler family finds."""

import math

import numpy as np

from hmmfast._checks import Floats
from hmmfast.learning.em import Climb
from hmmfast.learning.families.mixture import MixtureFamily
from hmmfast.learning.families.multivariate import MultivariateFamily
from hmmfast.learning.search import Search, improves, race, with_pace
from hmmfast.learning.training import count_observed, excerpt

_MOST_COMPONENTS = 128  # in all states together
_FEW_COMPONENTS = 24  # which can afford several tries
_STEPS = 1 << 15


def explore(search: Search, n: int, earlier: Floats | None) -> tuple[Climb, bool]:
    """The best fit that a short search finds, and whether it needs every state: if not, one may be yet to come."""
    stride, tolerance = search.thinning(min(8, n * n // 8)), 0.2 * n
    thin = search.thinned(stride)
    count = search.family.n_first_starts
    starts = thin.starts(n, count) if earlier is None else [with_pace(earlier, stride)]
    best = race([thin.climb(raw) for raw in starts], 1, 4, 4 * count, tolerance)[0]
    penalty, has_spare = (n + search.family.size / 2) * math.log(len(thin.data.values)), False  # BIC's, for one state
    for attempt in range(n + 2 if n > 1 else 0):
        fewer = thin.climb(thin.merged(best, n - 1)).run(2, 0)
        if improves(fewer, best, -5 * penalty) and not improves(fewer, best, -penalty):
            fewer.run(12, tolerance, 1)
        has_spare = improves(fewer, best, -penalty)
        # A spare state is put to use elsewhere. Even without one, the first fit may have its states misplaced.
        if not has_spare and (attempt > 0 or earlier is not None):
            break
        challenger = thin.regrouped(fewer if has_spare and n > 2 else best, n, 8, tolerance).run(8, tolerance, 1)
        if not improves(challenger, best, penalty / 4):
            best = max(best, challenger, key=Climb.rank)
            break
        best = challenger
    best = max([best, *(rival.run(8, tolerance, 1) for rival in thin.levelled(best))], key=Climb.rank)
    return search.climb(with_pace(best.next_raw, 1 / stride)), not has_spare


def starts_from_simpler_families(search: Search, n: int) -> list[Climb]:
    family = search.family
    if isinstance(family, MixtureFamily) and min(n, family.k) > 1:
        return _starts_from_components(search, family, n)
    if isinstance(family, MultivariateFamily) and n > 1 and family.n_columns > 2:
        return _starts_from_fewer_covariances(search, family, n)
    return []


def _starts_from_fewer_covariances(search: Search, family: MultivariateFamily, n: int) -> list[Climb]:
    """With many columns, each state's own covariance can fit whatever steps it starts with, and so holds on to them."""
    part, climbs = excerpt(search.data, _STEPS), []
    if count_observed(part.values, False) == 0:
        return []
    for simpler in family.simpler_families():
        raw = explore(search.on(part, simpler), n, None)[0].run(20, 0.01).next_raw
        climbs.append(search.climb(np.vstack([raw[:n], family.from_simpler(raw[n:-1]), raw[-1]])))
    return climbs


def _starts_from_components(search: Search, family: MixtureFamily, n: int) -> list[Climb]:
    """EM cannot move a mixture's component to another state. So fit a state to each, and then group them."""
    size, part = n * family.k, excerpt(search.data, _STEPS)
    if size > _MOST_COMPONENTS or count_observed(part.values, False) < 8 * size:
        return []
    # Free variances let one state stretch over two components, and a shared one lets two states split a wide one.
    own, shared = family.component, family.pooled_component
    kinds = [own, shared, own] if size <= _FEW_COMPONENTS else [own]
    fits = [explore(search.on(part, kind), size, None)[0].run(5, 0) for kind in kinds]
    return [search.climb(family.folded(fit.next_raw[size:-1], fit.counts[:size] + 0.01)) for fit in fits]
