"""Standard errors, from the observed information or from the scores' outer products."""

from collections.abc import Callable

import numpy as np

from hmmfast._inference.structure import chances_in, is_counted, laws_of, natural_units, row_kinds, uncoupled
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers, check_dense
from hmmfast.model import HMM

CURVATURE_STEP = 1e-3  # standard errors
_FLAT = 1e-7  # of the complete-data information: a direction with less is not identified
_ON_BOUNDARY = 0.02  # expected events
_RUN_OFF = 30  # times itself: the error of a positive number that the data does not bound


def moves(model: HMM, is_free: Mask) -> list[tuple[Integers, Integers]]:
    """The numbers that rise and that fall along each free direction. A law's largest entry takes up the change."""
    table = model.core.table().ravel()
    is_free = is_free.ravel() & ((table != 0) | ~is_counted(model.core))
    is_free[-model.n_states :] &= not model.core.is_stationary
    found: list[tuple[Integers, Integers]] = []
    for law in laws_of(model.core):
        entries = law[is_free[law]]
        entries = entries[np.argsort(-table[entries], kind="stable")]
        found += [(entries[k : k + 1], entries[:1]) for k in range(1, len(entries))]
    for group in model.core.parameters.groups:
        if group.implied is None:
            found += [(slots, slots[:0]) for slots in group.slots if is_free[slots[0]]]
    return found


def directions(model: HMM, is_free: Mask) -> Floats:
    """The same as the columns of a matrix."""
    found = moves(model, is_free)
    check_dense("a standard error", len(found))
    basis = np.zeros((is_free.size, len(found)))
    for column, (rising, falling) in enumerate(found):
        basis[rising, column] = 1
        basis[falling, column] = -1
    return basis


def _norms(rows: Floats) -> Floats:
    """Scaled first, since the squares overflow for data in very large or small units."""
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    return largest[:, 0] * np.linalg.norm(ratio(rows, largest), axis=1)


def complete_deviations(basis: Floats, units: Floats, exposure: Floats) -> Floats:
    """The standard error along each direction by itself, were the states observed."""
    weights = ratio(np.sqrt(exposure + 1), units)
    lengths = _norms((basis * weights[:, None]).T)
    return 1 / np.where(lengths > 0, lengths, 1)


def curvature(gradient_at: Callable[[Floats], Floats], size: int, steps: Floats | float = CURVATURE_STEP) -> Floats:
    """Minus the Hessian at zero, by central differences, in coordinates whose unit is about one standard error."""
    columns = [(gradient_at(-shift) - gradient_at(shift)) / (2 * shift.sum()) for shift in steps * np.eye(size)]
    hessian = np.reshape(columns, (size, size))
    return (hessian + hessian.T) / 2


def errors_from(information: Floats, basis: Floats) -> Floats:
    """Of basis @ x, where x has this information and about one standard error as its unit. Infinite if unidentified."""
    # A number that a limit holds short of its maximum may have no curvature, and must not spoil the others' errors.
    is_curved = information.diagonal() > 0
    values, vectors = np.linalg.eigh(information * np.outer(is_curved, is_curved))
    is_flat = values <= _FLAT
    loadings = basis @ vectors
    errors = _norms(loadings[:, ~is_flat] / np.sqrt(values[~is_flat]))
    unbounded = _norms(loadings[:, is_flat]) > 1e-3 * _norms(loadings)
    return np.where(unbounded, np.inf, errors)


def _chances_in_one_visit(model: HMM) -> Floats:
    return chances_in(model.core, np.ones(model.n_states + 1)).ravel()


def boundary_errors(model: HMM, is_free: Mask, visits: Floats, gradient: Floats) -> Floats:
    """For each number on the boundary, the rise that would cost one nat by the slope there; otherwise zero.

    That is about one event, unless other states can pass for such events.
    """
    table = model.core.table()
    slopes = gradient.ravel()
    errors = np.zeros(gradient.size)
    chances = _chances_in_one_visit(model)
    is_on_boundary = is_counted(model.core) & (table * chances_in(model.core, visits) <= _ON_BOUNDARY).ravel()
    for rising, falling in moves(model, is_free):
        if is_on_boundary[rising[0]]:
            errors[rising] = 1 / (max(slopes[falling].sum() - slopes[rising].sum(), 0) + chances[rising[0]])
    return errors.reshape(table.shape)


def table_errors(
    model: HMM, is_free: Mask, visits: Floats, information_in: Callable[[Floats], Floats], units: Floats | None = None
) -> Floats:
    """Standard errors of the numbers, given the information along any basis of moves of the table.

    A probability or rate with no expected events is on the boundary, where the curvature means nothing. It is held
    fixed, and no free one is given an error below what a single event would change it by. A shape that has run
    off to infinity, as a negative binomial's size does on Poisson counts, is held too, and its error is infinite. So is
    the rate of a zero-inflated state that has only zeros.
    """
    table = model.core.table()
    exposure = model.core.exposures(visits).ravel()
    chances = _chances_in_one_visit(model)
    counted = is_counted(model.core)
    units = (natural_units(model.core) if units is None else units).ravel()
    is_scale = np.repeat([kind == "scale" for kind in row_kinds(model.core)], model.n_states)
    has_events = counted & (table.ravel() * exposure * chances > _ON_BOUNDARY)
    is_vague = units > _RUN_OFF * table.ravel() * np.sqrt(exposure + 1)
    has_run_off = (is_scale | has_events) & is_free.ravel() & is_vague
    is_inside = (~counted | has_events) & ~has_run_off
    basis = directions(model, is_free.ravel() & is_inside)
    basis = uncoupled(basis * complete_deviations(basis, units, exposure), model.core, units)
    errors = np.where(has_run_off, np.inf, errors_from(information_in(basis), basis))
    least = 1 / ((exposure + 1) * chances)
    return np.where(counted & is_free.ravel(), np.maximum(errors, least), errors).reshape(table.shape)


def complete_information(model: HMM, visits: Floats) -> Floats:
    """(r, r): in `model.parameters`, were the states observed."""
    units = natural_units(model.core)
    scaled = model.core.parameters.matrix * ratio(np.sqrt(model.core.exposures(visits)), units).reshape(-1, 1)
    return scaled.T @ scaled
