"""Whether each state of a fit is real: the fit must be better with it than without, by what the data can show.

That rules out a state that is empty, one that is the twin of another, and one whose only gain is unearned narrowness.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast._util.table import emission_part, renumbered, transition_part
from hmmfast.emissions.learner import Learner
from hmmfast.learning.batch.em import EMRun
from hmmfast.learning.batch.search import split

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


def flaws_of(run: EMRun, tries_merging: bool) -> list[Flaw]:
    """At most one for each state. Each merger that is tried costs a pass over the data."""
    n = run.problem.n_states
    learner = run.problem.learner
    emission = emission_part(run.table)
    visits = run.occupancy[:n]
    found: dict[int, Flaw] = {}
    for kind, is_flawed in (
        ("components", learner.has_twin_parts(emission, visits)),
        ("handful", run.support.is_handful),
        ("empty", visits < _EMPTY),
    ):
        found |= {state: Flaw(kind, state) for state in np.flatnonzero(is_flawed).tolist()}
    if not tries_merging or learner.size == 0:
        return list(found.values())

    losses = learner.pooling_losses(emission, visits)
    losses[list(found)] = losses[:, list(found)] = np.inf
    while np.isfinite(losses.min()):
        kept, spare = sorted(divmod(int(losses.argmin()), n))
        # Only a chain whose zeros were given can have been meant to tell the same emissions apart.
        is_same = losses.min() < _TWINS / 10 and learner.example.is_compiled and transition_part(run.table).all()
        if not is_same and abs(_without(run, spare, kept).log_likelihood - run.log_likelihood) > _TWINS:
            break
        found[spare] = Flaw("twin", spare, kept)
        losses[spare] = losses[:, spare] = np.inf
    for state in np.flatnonzero(run.support.unearned > 0).tolist():
        others = np.setdiff1d(np.arange(n), [state, *found])
        if state in found or len(others) == 0:
            continue
        # What one of its observations would lose in each other state.
        host = others[learner.pooling_loss(emission[:, others], emission[:, [state]], 1e4, 1.0).argmin()]
        if _without(run, state, int(host)).earned > run.earned - run.price_of_a_state:
            found[state] = Flaw("narrow", state)
    return list(found.values())


def _without(run: EMRun, state: int, host: int) -> EMRun:
    """The fit with two states pooled, evaluated. Both stay in the table, with the same emission and ways out."""
    learner = run.problem.learner
    table = run.whole.copy()
    emission = run.problem.layout.emission(table)
    share = run.occupancy[state] / (run.occupancy[state] + run.occupancy[host])
    table[[state, host]] = share * table[state] + (1 - share) * table[host]
    emission[:, state] = emission[:, host] = learner.pooled(emission[:, state], emission[:, host], share)
    learner.tied(emission)
    return EMRun(run.problem, table).advance(1, tolerance=0)


def repairs(run: EMRun, flaw: Flaw, rng: "np.random.Generator") -> Iterator[Floats]:
    """Starts that put a flawed state to use: by parting it from its twin, or as one half of another state."""
    n = run.problem.n_states
    learner = run.problem.learner
    if flaw.kind == "components":
        table = run.table.copy()
        noise = rng.standard_normal((learner.size, 1))
        emission_part(table)[:, [flaw.state]] = learner.nudged(emission_part(table)[:, [flaw.state]], noise)
        yield table
        return
    busiest = np.argsort(-run.occupancy[:n], kind="stable").tolist()
    parents = [state for state in busiest if state not in (flaw.state, flaw.twin)][:_MOST_SPLITS]
    for parent in parents if flaw.twin is None else [flaw.twin, flaw.twin, *parents]:
        for is_sticky in (True, False):
            yield _as_half_of(learner, run.table, flaw.state, parent, is_sticky, rng)


def _as_half_of(
    learner: Learner, table: Floats, state: int, parent: int, is_sticky: bool, rng: "np.random.Generator"
) -> Floats:
    n = table.shape[1]
    others = np.delete(np.arange(n), state)
    fewer = np.delete(np.delete(table, state, axis=0), state, axis=1)
    fewer[: n - 1] += 1e-3 / n
    fewer[: n - 1] /= fewer[: n - 1].sum(axis=1, keepdims=True)
    whole = split(learner, fewer, np.flatnonzero(others == parent), is_sticky, rng)
    return renumbered(whole, np.argsort(np.append(others, state)))
