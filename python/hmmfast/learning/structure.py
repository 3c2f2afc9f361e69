"""What the emission's kernel says of a model's raw numbers: their kinds, and which go together."""

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Floats, Integers
from hmmfast.emissions.base import ratio
from hmmfast.model import HMM


def _spans(model: HMM, of_probabilities: bool) -> list[tuple[int, Integers]]:
    """The first row of each span of several, and its (N, rows) raw slots."""
    n = model.n_states
    return [
        (row, np.arange((n + first) * n, (n + end) * n).reshape(-1, n).T)
        for row, (kind, first, end) in enumerate(model._kernel.rows())
        if row == first and (kind == "probability") == of_probabilities and (of_probabilities or end - first > 1)
    ]


def laws_of(model: HMM) -> list[Integers]:
    """The raw slots of each probability vector."""
    slots = np.arange(model._raw().size).reshape(-1, model.n_states)
    return [*slots[: model.n_states], *(law for _, laws in _spans(model, True) for law in laws), slots[-1]]


def is_counted(model: HMM) -> NDArray[np.bool_]:
    """Which raw numbers are probabilities or rates."""
    emitted = [kind in ("probability", "rate") for kind, _, _ in model._kernel.rows()]
    return np.repeat([True] * model.n_states + emitted + [True], model.n_states)


def count_numbers(model: HMM) -> int:
    """Those of the transitions and the emission, without its design."""
    return model.n_states * (model.n_states + sum(kind != "design" for kind, _, _ in model._kernel.rows()))


def is_coupled(model: HMM) -> bool:
    return bool(_spans(model, False))


def uncoupled(basis: Floats, model: HMM, units: Floats) -> Floats:
    """Raw moves, with those of each coupled span recombined so that, were the states observed, they would not mix.

    Otherwise strongly correlated columns, or lags far from zero, would look unidentified.
    """
    basis, is_done = basis.copy(), np.zeros(basis.shape[1], bool)
    for row, spans in _spans(model, False):
        for state, slots in enumerate(spans):
            columns = np.flatnonzero(basis[slots].any(axis=0) & ~is_done)
            if len(columns) > 1:
                moves = ratio(basis[np.ix_(slots, columns)], units[slots, None])
                moves /= np.linalg.norm(moves, axis=0)
                values, vectors = np.linalg.eigh(moves.T @ model._kernel.couplings(row, state) @ moves)
                basis[:, columns] = basis[:, columns] @ (vectors / np.sqrt(np.maximum(values, 1e-15)))
                is_done[columns] = True
    return basis
