"""What the emission's kernel says of a model's numbers: their kinds, and which go together."""

import numpy as np

from hmmcore.base.estimable import Estimable
from hmmcore.fitting.mutable_model import MutableModel
from hmmfast._inference.parts import ModelParts
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers


def row_kinds(model: ModelParts) -> list[str]:
    """For each row of the table, as `Estimable.rows` names them."""
    of_matrix = "probability" if model.form.transition is None else "design"
    kinds = [kind for kernel, _ in model.column_kernels() for kind, _, _ in kernel.rows()]
    return [of_matrix] * model.n_states + kinds + ["probability"]


def _spans(model: ModelParts, of_probabilities: bool) -> list[tuple[Estimable, int, Integers]]:
    """For each span of several rows: its kernel, its first row there, and its (N, rows) slots."""
    n = model.n_states
    return [
        (kernel, row, np.arange((offset + first) * n, (offset + end) * n).reshape(-1, n).T)
        for kernel, offset in model.column_kernels()
        for row, (kind, first, end) in enumerate(kernel.rows())
        if row == first and (kind == "probability") == of_probabilities and (of_probabilities or end - first > 1)
    ]


def laws_of(model: ModelParts) -> list[Integers]:
    """The slots of each probability vector that the likelihood may depend on."""
    slots = np.arange(model.table().size).reshape(-1, model.n_states)
    of_matrix = [*slots[: model.n_states]] if model.form.transition is None else []
    emitted = [law for _, _, laws in _spans(model, True) for law in laws]
    return of_matrix + emitted + ([] if model.has_opening else [slots[-1]])


def is_counted(model: ModelParts) -> Mask:
    """Which numbers are probabilities or rates."""
    return np.repeat(np.isin(row_kinds(model), ("probability", "rate")), model.n_states)


def count_numbers(model: ModelParts) -> int:
    """Those of the transitions and the emission, without their design."""
    return model.n_states * sum(kind != "design" for kind in row_kinds(model)[:-1])


def chances_in(model: ModelParts, visits: Floats) -> Floats:
    """For each number of the table, what it is multiplied by to give its expected events, if it is counted."""
    chances = model.exposures(visits)
    if model.form.transition is not None:  # a rate of jumps is for a unit of time, and not for a visit
        model.layout.coefficients(chances)[:] *= model.layout.coefficients(mutable_copy(model).trial_counts())
    return chances


def uncoupled(basis: Floats, model: ModelParts, units: Floats) -> Floats:
    """Moves of the table, recombined in each coupled span so that, were the states observed, they would not mix.

    Otherwise strongly correlated columns, or lags far from zero, would look unidentified.
    """
    basis, is_done = basis.copy(), np.zeros(basis.shape[1], bool)
    for kernel, row, spans in _spans(model, False):
        for state, slots in enumerate(spans):
            columns = np.flatnonzero(basis[slots].any(axis=0) & ~is_done)
            if len(columns) > 1:
                moves = ratio(basis[np.ix_(slots, columns)], units[slots, None])
                moves /= np.linalg.norm(moves, axis=0)
                values, vectors = np.linalg.eigh(moves.T @ kernel.couplings(row, state) @ moves)
                basis[:, columns] = basis[:, columns] @ (vectors / np.sqrt(np.maximum(values, 1e-15)))
                is_done[columns] = True
    return basis


def mutable_copy(model: ModelParts, floors: Floats | None = None) -> MutableModel:
    """A copy of the model that a kernel may change."""
    table = model.table()
    chain = model.form.mutable_chain(table, model.is_stationary)
    return MutableModel(
        model.new_kernel(), table, np.ones(table.shape, bool), table if floors is None else floors, chain
    )


def own_scales(model: ModelParts) -> Floats:
    """The numbers, flat; but a variance is taken given the other columns, if that is much less."""
    table = model.table()
    units = mutable_copy(model).natural_units()
    rows = np.flatnonzero([kind == "scale" for kind in row_kinds(model)])
    table[rows] = np.minimum(table[rows], units[rows])
    return table.ravel()


def natural_units(model: ModelParts) -> Floats:
    """For each number of the table, the inverse root of the information in one visit to its state."""
    return mutable_copy(model).natural_units()


def step_limits(model: ModelParts) -> Floats:
    """For each number, the scale on which the model changes markedly: its unit, or itself if that is less."""
    units = natural_units(model).ravel()
    return np.where(is_counted(model), np.minimum(model.table().ravel(), units), units)
