"""What the emission's kernel says of a model's numbers: their kinds, and which go together."""

import numpy as np

from hmmcore.fitting.mutable_model import MutableModel
from hmmfast._inference.parts import ModelParts
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers


def _spans(model: ModelParts, of_probabilities: bool) -> list[tuple[int, Integers]]:
    """The first row of each span of several, and its (N, rows) slots."""
    n = model.n_states
    return [
        (row, np.arange((n + first) * n, (n + end) * n).reshape(-1, n).T)
        for row, (kind, first, end) in enumerate(model.kernel.rows())
        if row == first and (kind == "probability") == of_probabilities and (of_probabilities or end - first > 1)
    ]


def laws_of(model: ModelParts) -> list[Integers]:
    """The slots of each probability vector."""
    slots = np.arange(model.table().size).reshape(-1, model.n_states)
    return [*slots[: model.n_states], *(law for _, laws in _spans(model, True) for law in laws), slots[-1]]


def is_counted(model: ModelParts) -> Mask:
    """Which numbers are probabilities or rates."""
    emitted = [kind in ("probability", "rate") for kind, _, _ in model.kernel.rows()]
    return np.repeat([True] * model.n_states + emitted + [True], model.n_states)


def count_numbers(model: ModelParts) -> int:
    """Those of the transitions and the emission, without its design."""
    return model.n_states * (model.n_states + sum(kind != "design" for kind, _, _ in model.kernel.rows()))


def uncoupled(basis: Floats, model: ModelParts, units: Floats) -> Floats:
    """Moves of the table, recombined in each coupled span so that, were the states observed, they would not mix.

    Otherwise strongly correlated columns, or lags far from zero, would look unidentified.
    """
    basis, is_done = basis.copy(), np.zeros(basis.shape[1], bool)
    for row, spans in _spans(model, False):
        for state, slots in enumerate(spans):
            columns = np.flatnonzero(basis[slots].any(axis=0) & ~is_done)
            if len(columns) > 1:
                moves = ratio(basis[np.ix_(slots, columns)], units[slots, None])
                moves /= np.linalg.norm(moves, axis=0)
                values, vectors = np.linalg.eigh(moves.T @ model.kernel.couplings(row, state) @ moves)
                basis[:, columns] = basis[:, columns] @ (vectors / np.sqrt(np.maximum(values, 1e-15)))
                is_done[columns] = True
    return basis


def mutable_copy(model: ModelParts, floors: Floats | None = None) -> MutableModel:
    """A copy of the model that a kernel may change."""
    table = model.table()
    return MutableModel(model.new_kernel(), table, np.ones(table.shape, bool), table if floors is None else floors)


def own_scales(model: ModelParts) -> Floats:
    """The numbers, flat; but a variance is taken given the other columns, if that is much less."""
    table = model.table()
    units = mutable_copy(model).natural_units()
    is_variance = [kind == "scale" for kind, _, _ in model.kernel.rows()]
    rows = model.n_states + np.flatnonzero(is_variance)
    table[rows] = np.minimum(table[rows], units[rows])
    return table.ravel()


def natural_units(model: ModelParts) -> Floats:
    """For each number of the table, the inverse root of the information in one visit to its state."""
    return mutable_copy(model).natural_units()


def step_limits(model: ModelParts) -> Floats:
    """For each number, the scale on which the model changes markedly: its unit, or itself if that is less."""
    units = natural_units(model).ravel()
    return np.where(is_counted(model), np.minimum(model.table().ravel(), units), units)
