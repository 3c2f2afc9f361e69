"""The user's own smooth, convex costs, minimised by damped Newton steps on a tridiagonal Hessian."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.continuous.gaussian import solve_tridiagonal
from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import Floats, real_array, real_number, worker_count
from hmmfast.continuous._assumptions import require_convex_pair, require_curvature, require_derivatives
from hmmfast.continuous._callbacks import Function, FunctionModel, returned_array
from hmmfast.continuous._certificate import EPSILON
from hmmfast.continuous._observations import check_range, read, sum_by_sequence
from hmmfast.continuous.results import PathResult

_RETURNS = {
    "transition_cost": ("cost", "d_u", "d_v", "d_uu", "d_uv", "d_vv"),
    "observation_cost": ("cost", "d_x", "d_xx"),
    "initial_cost": ("cost", "d_x", "d_xx"),
}
_MOST_ITERATIONS = 1000
_MOST_HALVINGS = 200
_PATIENCE = 8
_PROBES = 512
_LEAST_CAUTION = 1e-9


class Ends(NamedTuple):
    """Given states next to a path, with an entry for each sequence. None leaves that end as the model has it."""

    before: Floats | None = None
    after: Floats | None = None


_FREE_ENDS = Ends()


class _Expansion(NamedTuple):
    """The cost of a path to second order. Each array has an entry for each time."""

    x: Floats
    costs: Floats
    gradient: Floats
    diagonal: Floats
    beside: Floats
    """The Hessian's entry between each time and the one before."""
    forces: Floats
    """The sizes of the terms in the gradient, summed."""

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.costs + self.forces + self.diagonal + self.beside).all())


class LogConcaveModel(FunctionModel):
    """Costs, or negative log-densities, that are convex and twice differentiable in the states.

    Parameters
    ----------
    transition_cost : function (u, v) -> (cost, d_u, d_v, d_uu, d_uv, d_vv)
        The cost of state v after state u, with its derivatives. Like the next two, it takes arrays.
    observation_cost : function (x, y) -> (cost, d_x, d_xx)
    initial_cost : function (x) -> (cost, d_x, d_xx), optional
        By default the prior is flat.
    strong_convexity : float, optional
        A lower bound on the `d_xx` of `observation_cost`. With it, paths carry an `error_bound`.

    Notes
    -----
    Convexity and that bound are checked at every path tried, and at points scattered near and far from the answer;
    the derivatives are checked against finite differences. A failure is a ValueError that names the point.
    """

    initial_cost: Function | None
    strong_convexity: float | None

    def __init__(
        self,
        transition_cost: Function,
        observation_cost: Function,
        initial_cost: Function | None = None,
        strong_convexity: float | None = None,
    ) -> None:
        self._set_functions(
            transition_cost=transition_cost, observation_cost=observation_cost, initial_cost=initial_cost
        )
        least = None if strong_convexity is None else real_number("strong_convexity", strong_convexity, above=0)
        self._set(strong_convexity=least)

    def _terms(self, name: str, *arguments: Floats) -> list[Floats]:
        """A cost and its derivatives, checked to be convex wherever they are finite."""
        values = self._call(name, *arguments)
        if not isinstance(values, tuple | list) or len(values) != len(_RETURNS[name]):
            raise TypeError(f"{name} must return a tuple ({', '.join(_RETURNS[name])})")
        terms = [returned_array(name, value, arguments[0].shape) for value in values]
        inside = np.isfinite(terms[0])
        if name == "transition_cost":
            require_convex_pair(name, arguments, *(np.where(inside, term, np.nan) for term in terms[3:]))
        else:
            least = self.strong_convexity if name == "observation_cost" else None
            require_curvature(name, arguments, np.where(inside, terms[2], np.nan), least or 0)
        return terms

    def _expand(self, data: Sequences, x: Floats, ends: Ends = _FREE_ENDS) -> _Expansion:
        costs, gradient, diagonal, beside, forces = np.zeros((5, len(x)))

        def add(times: Any, cost: Floats | float, slope: Floats, curvature: Floats) -> None:
            costs[times] += cost
            gradient[times] += slope
            diagonal[times] += curvature
            forces[times] += np.abs(slope)

        observed = ~np.isnan(data.values)
        later = np.delete(np.arange(len(x)), data.starts)
        add(observed, *self._terms("observation_cost", x[observed], data.values[observed]))
        if ends.after is not None:
            lasts = data.bounds[1:] - 1
            cost, d_u, _, d_uu, _, _ = self._terms("transition_cost", x[lasts], ends.after)
            add(lasts, cost, d_u, d_uu)
        if ends.before is not None:
            cost, _, d_v, _, _, d_vv = self._terms("transition_cost", ends.before, x[data.starts])
            add(data.starts, cost, d_v, d_vv)
        elif self.initial_cost is not None:
            add(data.starts, *self._terms("initial_cost", x[data.starts]))
        cost, d_u, d_v, d_uu, beside[later], d_vv = self._terms("transition_cost", x[later - 1], x[later])
        add(later, cost, d_v, d_vv)
        add(later - 1, 0, d_u, d_uu)
        return _Expansion(x, costs, gradient, diagonal, beside, forces)

    def _probe(self, data: Sequences, x: Floats) -> None:
        """Check the costs around the path x, at distances from far below the size of its steps to far above."""
        rng = np.random.default_rng(0)
        observed = np.flatnonzero(~np.isnan(data.values))
        times = rng.choice(observed if len(observed) else len(x), _PROBES)
        distances = _typical_step(x) * 10 ** rng.uniform(-4, 4, (2, _PROBES))
        u, v = np.stack([x[np.maximum(times - 1, 0)], x[times]]) + distances * rng.normal(size=(2, _PROBES))
        along_u, along_v = rng.uniform(-1, 1, (2, _PROBES))
        y = data.values[times]

        def transition(distance: Floats) -> tuple[Floats, Floats, Floats]:
            cost, d_u, d_v, d_uu, d_uv, d_vv = self._terms(
                "transition_cost", u + distance * along_u, v + distance * along_v
            )
            curvature = d_uu * along_u**2 + 2 * d_uv * along_u * along_v + d_vv * along_v**2
            return cost, d_u * along_u + d_v * along_v, curvature

        def single(name: str, *fixed: Floats) -> None:
            require_derivatives(name, (v, *fixed), lambda step: self._terms(name, v + step, *fixed), distances[1])

        require_derivatives("transition_cost", (u, v), transition, distances.max(axis=0))
        if len(observed):
            single("observation_cost", y)
        if self.initial_cost is not None:
            single("initial_cost")

    def _start(self, data: Sequences, start: ArrayLike | None) -> _Expansion:
        y = data.values
        if start is not None:
            given = real_array("start", start, 0, 1)
            if given.shape not in ((), y.shape):
                raise ValueError(f"start has shape {given.shape}, but the path has shape {y.shape}")
            guesses = [np.broadcast_to(given, y.shape).copy()]
        else:
            observed = np.flatnonzero(~np.isnan(y))
            guesses = [np.zeros(len(y)), np.ones(len(y))]
            guesses += [np.interp(np.arange(len(y)), observed, y[observed])] if len(observed) else []
        finite = [expansion for x in guesses if (expansion := self._expand(data, x)).is_finite]
        if not finite:
            tried = "start" if start is not None else "y, at 0 or at 1: give a path where they are as start="
            raise ValueError(f"the costs and their derivatives are not all finite at {tried}")
        return min(finite, key=lambda expansion: expansion.costs.sum())

    def _minimise(self, data: Sequences, here: _Expansion, ends: Ends = _FREE_ENDS) -> _Expansion:
        smallest = np.inf
        stalled = 0
        caution = _LEAST_CAUTION
        for _ in range(_MOST_ITERATIONS):
            step = _newton_step(here, caution)
            size = np.abs(step).max()
            decrement = -float(here.gradient @ step)
            if size <= 4 * EPSILON * min(np.abs(here.x).max(), 1e3 * _typical_step(here.x)):
                return here
            rounding = 1e-13 * np.abs(here.costs).sum() + here.diagonal @ (1e-13 * here.x) ** 2
            stalled = stalled + 1 if decrement <= rounding and size > 0.95 * smallest else 0
            smallest = min(size, smallest)
            if stalled > _PATIENCE:
                return here
            for halvings in range(_MOST_HALVINGS):
                trial = self._expand(data, here.x + step, ends)
                rise = float((trial.costs - here.costs).sum())
                if trial.is_finite and (rise <= rounding - 0.1 * decrement or trial.gradient @ step <= 0):
                    here = trial
                    caution = min(caution * 2.0**halvings, 1e6) if halvings else max(caution / 4, _LEAST_CAUTION)
                    break
                step = step / 2
                decrement = decrement / 2
            else:
                break
        raise ValueError(
            "Newton's method found no minimum: the cost may fall for ever, as it can when observation_cost is not "
            "strongly convex; it may have a kink, which LinearModel and GridModel allow; or it may need a nearer start"
        )

    def _path_between(self, data: Sequences, start: float, ends: Ends) -> Floats:
        """The cheapest path of each sequence, none of them empty, from a search that begins at one number."""
        first = self._expand(data, np.full(len(data.values), start), ends)
        if ends.before is None:  # once a stream has an anchor, its costs have been checked
            self._probe(data, first.x)
        return self._minimise(data, first, ends).x

    def viterbi(
        self, y: Any, lengths: ArrayLike | None = None, *, start: ArrayLike | None = None, workers: int | None = None
    ) -> PathResult:
        """The cheapest path; `log_prob` is minus its cost. It runs on one thread whatever `workers` is.

        The search begins at `start`, a path or one number; by default at y, 0 or 1, whichever costs least.
        """
        data = read(y, lengths)
        worker_count(workers)
        check_range(data)
        if len(data.values) == 0:
            return PathResult(data, sum_by_sequence(data, data.values), np.empty(0))._noting(None)
        with np.errstate(all="ignore"):
            first = self._start(data, start)
            self._probe(data, first.x)
            best = self._minimise(data, first)
            self._probe(data, best.x)
            bound = None
            if self.strong_convexity is not None and not np.isnan(data.values).any():
                rounding = 8 * EPSILON * (best.forces + best.diagonal * np.abs(best.x))
                bound = float(np.hypot.reduce(np.abs(best.gradient) + rounding)) / self.strong_convexity
        return PathResult(data, -sum_by_sequence(data, best.costs), best.x)._noting(bound)


def _typical_step(x: Floats) -> float:
    return float(np.abs(np.diff(x)).sum() / len(x) or np.abs(x).max() or 1)


def _newton_step(here: _Expansion, caution: float) -> Floats:
    """A ridge, which vanishes with the gradient, shortens the step where the cost is straight and nowhere else."""
    reach = np.abs(here.x).max() + _typical_step(here.x)
    ridge = caution * np.abs(here.gradient) / reach + 1e-300
    for share in 0, 1e-14, 1e-11, 1e-7:
        step = -here.gradient
        if solve_tridiagonal(here.diagonal * (1 + share) + ridge, here.beside[1:], step):
            return step * min(1, reach / _LEAST_CAUTION / np.abs(step).max())
    raise ValueError("the Hessian of the path's cost is not positive semi-definite, so the costs are not convex")
