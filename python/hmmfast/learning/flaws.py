"""Whether each state of a fit is real: the fit must be better with it than without, by what the data can show.

That rules out a state that is empty, one that is the twin of another, and one whose only gain is unearned narrowness.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hmmfast._checks import Floats
from hmmfast.learning.em import Climb
from hmmfast.learning.families import Family
from hmmfast.learning.search import renumbered, split

_EMPTY = 0.5  # expected visits
_TWINS = 0.01  # nats: two states that can be merged with less of a change are the same
_MOST_SPLITS = 8


class Flaw(NamedTuple):
    kind: str
    """One of "empty", "twin", "components", "handful" and "narrow"."""
    state: int
    twin: int | None = None

    def described(self, numbers: list[int]) -> str:
        """`numbers` is what each state is called in the result."""
        state = numbers[self.state]
        if self.twin is not None:
            return "states {} and {} have collapsed into one".format(*sorted([state, numbers[self.twin]]))
        return {
            "empty": f"state {state} is empty",
            "components": f"two components of state {state} have collapsed into one",
            "handful": f"state {state} has a variance that has collapsed onto a handful of its observations",
            "narrow": f"state {state} has collapsed onto a few values, and adds little else",
        }[self.kind]


def flaws_of(climb: Climb, tries_merging: bool) -> list[Flaw]:
    """At most one for each state. Each merger that is tried costs a pass over the data."""
    n, family = climb.problem.n_states, climb.problem.family
    emission, visits = climb.raw[n:-1], climb.occupancy[:n]
    found: dict[int, Flaw] = {}
    for kind, is_flawed in (
        ("components", family.has_twin_parts(emission, visits)),
        ("handful", climb.support.is_handful),
        ("empty", visits < _EMPTY),
    ):
        found |= {state: Flaw(kind, state) for state in np.flatnonzero(is_flawed).tolist()}
    if not tries_merging or family.size == 0:
        return list(found.values())

    losses = family.pooling_losses(emission, visits)
    losses[list(found)] = losses[:, list(found)] = np.inf
    while np.isfinite(losses.min()):
        kept, spare = sorted(divmod(int(losses.argmin()), n))
        # Only a chain whose zeros were given can have been meant to tell the same emissions apart.
        is_same = losses.min() < _TWINS / 10 and family.example._is_compiled and climb.raw[:n].all()
        if not is_same and abs(_without(climb, spare, kept).log_likelihood - climb.log_likelihood) > _TWINS:
            break
        found[spare] = Flaw("twin", spare, kept)
        losses[spare] = losses[:, spare] = np.inf
    for state in np.flatnonzero(climb.support.unearned > 0).tolist():
        others = np.setdiff1d(np.arange(n), [state, *found])
        if state in found or len(others) == 0:
            continue
        # What one of its observations would lose in each other state.
        host = others[family.pooling_loss(emission[:, others], emission[:, [state]], 1e4, 1.0).argmin()]
        if _without(climb, state, int(host)).earned > climb.earned - climb.price_of_a_state:
            found[state] = Flaw("narrow", state)
    return list(found.values())


def _without(climb: Climb, state: int, host: int) -> Climb:
    """The fit with two states pooled, evaluated. Both stay in the table, with the same emission and ways out."""
    n, family, raw = climb.problem.n_states, climb.problem.family, climb.raw.copy()
    share = climb.occupancy[state] / (climb.occupancy[state] + climb.occupancy[host])
    raw[[state, host]] = share * raw[state] + (1 - share) * raw[host]
    raw[n:-1, state] = raw[n:-1, host] = family.pooled(raw[n:-1, state], raw[n:-1, host], share)
    family.tied(raw[n:-1])
    return Climb(climb.problem, raw).run(1, 0)


def repairs(climb: Climb, flaw: Flaw, rng: "np.random.Generator") -> Iterator[Floats]:
    """Starts that put a flawed state to use: by parting it from its twin, or as one half of another state."""
    n, family = climb.problem.n_states, climb.problem.family
    if flaw.kind == "components":
        raw = climb.raw.copy()
        noise = rng.standard_normal((family.size, 1))
        raw[n:-1, [flaw.state]] = family.nudged(raw[n:-1, [flaw.state]], noise)
        yield raw
        return
    busiest = np.argsort(-climb.occupancy[:n], kind="stable").tolist()
    parents = [state for state in busiest if state not in (flaw.state, flaw.twin)][:_MOST_SPLITS]
    for parent in parents if flaw.twin is None else [flaw.twin, flaw.twin, *parents]:
        for is_sticky in (True, False):
            yield _as_half_of(family, climb.raw, flaw.state, parent, is_sticky, rng)


def _as_half_of(
    family: Family, raw: Floats, state: int, parent: int, is_sticky: bool, rng: "np.random.Generator"
) -> Floats:
    n = raw.shape[1]
    others = np.delete(np.arange(n), state)
    fewer = np.delete(np.delete(raw, state, axis=0), state, axis=1)
    fewer[: n - 1] += 1e-3 / n
    fewer[: n - 1] /= fewer[: n - 1].sum(axis=1, keepdims=True)
    whole = split(family, fewer, np.flatnonzero(others == parent), is_sticky, rng)
    return renumbered(whole, np.argsort(np.append(others, state)))
