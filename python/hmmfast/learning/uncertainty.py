"""Standard errors, from the observed information or from the scores' outer products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmfast._inference.structure import chances_in, is_counted, laws_of, natural_units, row_kinds, uncoupled
from hmmfast._util.arrays import Mask, ratio
from hmmfast._util.checks import Floats, Integers, check_dense
from hmmfast.model import HMM

CURVATURE_STEP = 1e-3  # standard errors
_FLAT = 1e-7  # of the complete-data information: a direction with less is not identified
_ON_BOUNDARY = 0.02  # expected events
_WEAK_SLOPE = 4  # events that one nat would buy, beyond which the curvature on a boundary matters
_RUN_OFF = 30  # times itself: the error of a positive number that the data does not bound


class Spread(NamedTuple):
    """How far some numbers may be from their estimates: a parameter table, flat, or a ParametricHMM's theta."""

    errors: Floats
    """Each number's standard error."""
    axes: Floats
    """Its columns are moves of the numbers whose errors are independent. Each is short enough to be nearly linear."""
    deviations: Floats
    """The standard error along each axis, in units of its length. It is infinite where the data sets no bound."""
    edges: Floats
    """Its columns are moves away from a boundary, of one standard error each."""

    @property
    def root(self) -> Floats:
        """Of the covariance, without the edges and whatever is not identified."""
        is_bounded = np.isfinite(self.deviations)
        return self.axes[:, is_bounded] * self.deviations[is_bounded]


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
    return _as_columns(moves(model, is_free), is_free.size)


def _as_columns(found: list[tuple[Integers, Integers]], size: int) -> Floats:
    check_dense("a standard error", len(found))
    basis = np.zeros((size, len(found)))
    for column, (rising, falling) in enumerate(found):
        basis[rising, column] = 1
        basis[falling, column] = -1
    return basis


def row_norms(rows: Floats) -> Floats:
    """Scaled first, since the squares overflow for data in very large or small units."""
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    return largest[:, 0] * np.linalg.norm(ratio(rows, largest), axis=1)


def complete_deviations(basis: Floats, units: Floats, exposure: Floats) -> Floats:
    """The standard error along each direction by itself, were the states observed."""
    weights = ratio(np.sqrt(exposure + 1), units)
    lengths = row_norms((basis * weights[:, None]).T)
    return 1 / np.where(lengths > 0, lengths, 1)


def curvature(gradient_at: Callable[[Floats], Floats], size: int, steps: Floats | float = CURVATURE_STEP) -> Floats:
    """Minus the Hessian at zero, by central differences, in coordinates whose unit is about one standard error."""
    columns = [(gradient_at(-shift) - gradient_at(shift)) / (2 * shift.sum()) for shift in steps * np.eye(size)]
    hessian = np.reshape(columns, (size, size))
    return (hessian + hessian.T) / 2


def spread_from(information: Floats, basis: Floats) -> Spread:
    """Of basis @ x, where x has this information and about one standard error as its unit."""
    # A number that a limit holds short of its maximum may have no curvature, and must not spoil the others' errors.
    is_curved = information.diagonal() > 0
    values, vectors = np.linalg.eigh(information * np.outer(is_curved, is_curved))
    deviations = np.where(values <= _FLAT, np.inf, 1 / np.sqrt(np.maximum(values, _FLAT)))
    axes = basis @ vectors
    return Spread(errors_along(axes, deviations), axes, deviations, axes[:, :0])


def errors_along(slopes: Floats, deviations: Floats) -> Floats:
    """Of quantities that have a row of these slopes along a Spread's axes. Infinite if unidentified."""
    is_flat = np.isinf(deviations)
    errors = row_norms(slopes[:, ~is_flat] * deviations[~is_flat])
    return np.where(row_norms(slopes[:, is_flat]) > 1e-3 * row_norms(slopes), np.inf, errors)


def errors_from(information: Floats, basis: Floats) -> Floats:
    return spread_from(information, basis).errors


def _chances_in_one_visit(model: HMM) -> Floats:
    return chances_in(model.core, np.ones(model.n_states + 1)).ravel()


def boundary_errors(
    model: HMM, is_free: Mask, visits: Floats, inside: Spread, gradient_after: Callable[[Floats], Floats]
) -> Floats:
    """For each number on the boundary, the rise that would cost one nat, which its law's largest entry gives up.

    By the slope there, that is about one event, unless other states can pass for such events. Then the curvature
    counts too, with the numbers `inside` free to follow. `gradient_after` takes a change of the flat table.
    """
    table = model.core.table().ravel()
    slopes = gradient_after(np.zeros(len(table)))
    errors = np.zeros(len(table))
    chances = _chances_in_one_visit(model)
    all_chances = chances_in(model.core, visits).ravel()
    is_on_boundary = is_counted(model.core) & (table * all_chances <= _ON_BOUNDARY)
    root = inside.root
    for rising, falling in moves(model, is_free):
        if not is_on_boundary[slot := rising[0]]:
            continue
        cost = max(slopes[falling].sum() - slopes[rising].sum(), 0) + chances[slot]
        bend = 0.0
        if all_chances[slot] > _WEAK_SLOPE * cost:
            step = table[falling].min(initial=1) / max(all_chances[slot], _WEAK_SLOPE)
            move = _as_columns([(rising, falling)], len(table))[:, 0]
            change = (slopes - gradient_after(step * move)) / step
            bend = max(change @ move - np.square(change @ root).sum(), 0)
        errors[rising] = 2 / (cost + np.sqrt(cost**2 + 2 * bend))
        errors[falling] = np.maximum(errors[falling], errors[slot])
    return errors


def table_errors(model: HMM, is_free: Mask, visits: Floats, information_in: Callable[[Floats], Floats]) -> Floats:
    """The errors of `table_spread`, in the shape of the table."""
    return table_spread(model, is_free, visits, information_in).errors.reshape(-1, model.n_states)


def table_spread(
    model: HMM, is_free: Mask, visits: Floats, information_in: Callable[[Floats], Floats], units: Floats | None = None
) -> Spread:
    """Of the numbers, given the information along any basis of moves of the table.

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
    spread = spread_from(information_in(basis), basis)
    errors = np.where(has_run_off, np.inf, spread.errors)
    least = 1 / ((exposure + 1) * chances)
    return spread._replace(errors=np.where(counted & is_free.ravel(), np.maximum(errors, least), errors))


def with_held_moves(spread: Spread, model: HMM, is_free: Mask) -> Spread:
    """Of a table, with what its `errors` have beyond the curvature's: as edges, or as axes that have no bound."""
    table = model.core.table().ravel()
    inside = errors_along(spread.axes, spread.deviations)
    beyond = [move for move in moves(model, is_free) if spread.errors[move[0][0]] > 1.000001 * inside[move[0][0]]]
    slots = [rising[0] for rising, _ in beyond]
    basis = _as_columns(beyond, len(table))
    is_open = np.isinf(spread.errors[slots])
    edges = basis[:, ~is_open] * spread.errors[slots][~is_open]
    open_axes = (basis * np.where(table[slots] == 0, 1, np.abs(table[slots])))[:, is_open]
    return spread._replace(
        axes=np.hstack([spread.axes, open_axes]),
        deviations=np.append(spread.deviations, np.full(is_open.sum(), np.inf)),
        edges=edges,
    )


def complete_information(model: HMM, visits: Floats) -> Floats:
    """(r, r): in `model.parameters`, were the states observed."""
    units = natural_units(model.core)
    scaled = model.core.parameters.matrix * ratio(np.sqrt(model.core.exposures(visits)), units).reshape(-1, 1)
    return scaled.T @ scaled
