"""The hidden chain's own properties."""

import numpy as np

from hmmcore import markov
from hmmfast._checks import Floats


def stationary_law(transition: Floats) -> Floats:
    state = 0
    while True:
        onward, back = markov.distances(transition, state), markov.distances(transition.T, state)
        no_return = np.where(back < 0, onward, -1)
        if no_return.max() < 0:
            break
        state = int(no_return.argmax())
    if back.min() < 0:
        raise ValueError(
            f"transition has no unique stationary law, since states {state} and {back.argmin()} never lead to each "
            "other; give the law of the first state as initial="
        )
    recurrent = onward >= 0
    law = np.zeros(len(transition))
    law[recurrent] = markov.stationary_law(transition[recurrent][:, recurrent])
    return law


def stationary_sensitivity(transition: Floats, law: Floats) -> Floats:
    """S such that d log law = (law @ dQ) @ S for any dQ whose rows sum to zero; zero for a state never visited."""
    n = len(law)
    generator = -transition
    np.fill_diagonal(generator, 0)
    np.fill_diagonal(generator, -generator.sum(axis=1))  # 1 - Q[i, i] would cancel when switches are rare
    others = np.ix_(*2 * [np.arange(n) != law.argmax()])
    visits = np.zeros((n, n))  # expected, before the likeliest state is reached
    try:
        visits[others] = np.linalg.inv(generator[others])
    except np.linalg.LinAlgError:
        raise ValueError(
            "transition mixes too slowly for its stationary law to be differentiated; give the model an initial="
        ) from None
    relative = np.divide(visits, law, out=np.zeros((n, n)), where=law > 0)
    return (relative - visits.sum(axis=1, keepdims=True)) * (law > 0)


def cumulative(rows: Floats) -> Floats:
    """Running sums that reach exactly one at a row's last non-zero entry, so that a zero is never drawn."""
    sums = np.cumsum(rows, axis=1)
    return np.ascontiguousarray(sums / sums[:, -1:])
