"""A chain's stationary law, and how it moves with the transitions."""

from contextlib import suppress

import numpy as np

from hmmcore.transitions import markov
from hmmfast._util.checks import Floats

_BLOCK = 256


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
    law[recurrent] = markov.stationary_law(transition if recurrent.all() else transition[np.ix_(recurrent, recurrent)])
    return law


def _invert(matrix: Floats) -> None:
    """In place, by Gauss-Jordan elimination on blocks: Ctrl-C would have to wait for one long call to LAPACK.

    The matrix must be diagonally dominant, so that no pivoting between blocks is needed.
    """
    blocks = [slice(first, first + _BLOCK) for first in range(0, len(matrix), _BLOCK)]
    for pivot in blocks:
        inverse = np.linalg.inv(matrix[pivot, pivot])
        matrix[pivot, pivot] = np.eye(len(inverse))
        matrix[pivot] = inverse @ matrix[pivot]
        for rows in blocks:
            if rows != pivot and (factors := matrix[rows, pivot].copy()).any():
                matrix[rows, pivot] = 0
                matrix[rows] -= factors @ matrix[pivot]


def stationary_sensitivity(transition: Floats, law: Floats) -> Floats:
    """S such that d log law = (law @ dQ) @ S for any dQ whose rows sum to zero; zero for a state never visited."""
    n = len(law)
    likeliest = law.argmax()
    visits = -transition  # I - Q, whose inverse holds the expected visits before the likeliest state is reached
    np.fill_diagonal(visits, 0)
    np.fill_diagonal(visits, -visits.sum(axis=1))  # 1 - Q[i, i] would cancel when switches are rare
    visits[likeliest] = visits[:, likeliest] = np.arange(n) == likeliest
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        _invert(visits)
        visits[likeliest, likeliest] = 0
        relative = np.divide(visits, law, out=np.zeros((n, n)), where=law > 0)
        sensitivity = (relative - visits.sum(axis=1, keepdims=True)) * (law > 0)
        if np.isfinite(sensitivity).all():
            return sensitivity
    raise ValueError(
        "transition mixes too slowly, or visits a state too rarely, for its stationary law to be differentiated; give "
        "the model an initial="
    )


def check_recurrent(transition: Floats, cure: str) -> None:
    """A chain that starts from its stationary law never visits a state that it can leave for good."""
    is_transient = markov.distances(transition, int(stationary_law(transition).argmax())) < 0
    if is_transient.any():
        raise ValueError(
            f"transition can leave state {is_transient.argmax()} for good, so under a stationary start that state "
            f"would never occur; {cure}"
        )
