"""The two recursive methods that need no tuning: Gauss-Newton, and stepwise EM on blocks."""

import numpy as np

from hmmcore.blocks import Blocks
from hmmcore.estimate import Estimate
from hmmcore.newton import GaussNewton
from hmmfast._checks import Floats, check_dense
from hmmfast.emissions.base import ratio
from hmmfast.learning import structure, uncertainty
from hmmfast.learning.em import exposures
from hmmfast.learning.method import Method, Seen, State
from hmmfast.learning.scores import jacobian_along, outer_scores, own_scales, private_estimate
from hmmfast.model import HMM

GIVEN_START_STEPS = 1000.0
"""How many observations a given start model counts for."""

_LEAST_SCALE = 1e-6  # of its starting value, for a variance
_PRIOR_EVENTS = 2


class Working(Method):
    """`visits`, for each state and then for the initial law, is what a start that was fitted to data is worth."""

    def __init__(self, start: HMM, memory: float, visits: Floats | None) -> None:
        n, raw = start.n_states, start._raw()
        self.start, self.visits = start, visits
        worth = np.append(np.full(n, GIVEN_START_STEPS / n), n) if visits is None else visits
        floors = np.where(structure.is_counted(start).reshape(raw.shape), 1e-300, -np.inf)
        scales = own_scales(start)
        for group in start._parameters.groups:
            if group.implied is None:
                floors.flat[group.positive_slots] = _LEAST_SCALE * scales[group.positive_slots]
        self._open(private_estimate(start, floors), worth * min(1, memory / worth[:n].sum()), memory)
        self.first_state = self._kernel.first_state()

    def _open(self, estimate: Estimate, visits: Floats, memory: float) -> None:
        raise NotImplementedError

    def _raw(self, state: State) -> Floats:
        return state["raw"]

    def worth(self, state: State) -> Floats:
        """The visits behind the estimate."""
        visits = state["visits"][0]
        return visits * (state["clock"][0, 0] / visits[:-1].sum())

    def estimate(self, state: State) -> HMM:
        return self.start._with_raw(self._raw(state), self.start._is_stationary and state["n_sequences"].item() < 2)

    def _outer_scores(self, state: State, model: HMM, basis: Floats, seen: Seen) -> tuple[Floats, Floats]:
        """The sum of g g^T along `basis`, and the visits behind it; here from a simulation of data like that seen."""
        rng, total = np.random.default_rng(0), int(np.clip(200 * basis.shape[1], 50_000, 200_000))
        length = max(min(total, seen.n_steps // max(int(state["n_sequences"].item()), 1)), 1)
        starts = np.arange(0, min(total, 4000 * length), length)
        simulated = model._gather([model.sample(length, rng).observations for _ in starts], None).values
        simulated = simulated.reshape(len(simulated), -1).astype(np.float64)
        simulated[rng.random(simulated.shape) * seen.n_steps < seen.n_missing] = np.nan
        outer, visits = outer_scores(model, jacobian_along(basis, model), simulated, starts)
        return outer, np.append(visits, len(starts))

    def standard_errors(self, state: State, seen: Seen) -> Floats:
        model, (time, variance) = self.estimate(state), state["clock"][0, :2]
        raw, units = model._raw(), uncertainty.natural_units(model).ravel()
        visits = self.worth(state) / (time * variance)

        def information_in(basis: Floats) -> Floats:
            outer, behind = self._outer_scores(state, model, basis, seen)
            exposure = exposures(behind, len(raw)).ravel()
            # As a share of the complete-data information, which is trusted instead where few events lie behind it.
            scales = uncertainty.complete_deviations(basis, units, exposure)
            scales /= uncertainty.complete_deviations(basis, units, exposures(visits, len(raw)).ravel())
            rising = np.where(basis.max(axis=0) > 0, basis.argmax(axis=0), basis.argmin(axis=0))
            events = (exposure * np.where(structure.is_counted(model), raw.ravel(), 1))[rising]
            trust = np.sqrt(events / (events + _PRIOR_EVENTS))
            doubt = np.where(events < 50 * _PRIOR_EVENTS, 1 - trust**2, 0)
            return outer * np.outer(scales * trust, scales * trust) + np.diag(doubt)

        return uncertainty.raw_errors(model, np.ones(raw.shape, bool), visits, information_in)


class Newton(Working):
    name = "newton"

    def _open(self, estimate: Estimate, visits: Floats, memory: float) -> None:
        n, parameters = self.start.n_states, self.start._parameters
        # Each entry of a law is a coordinate, the implied one too, so that all are treated alike.
        rows, columns, values = parameters.jacobian()
        implied = np.unique(rows[values < 0])
        r = len(parameters.theta) + len(implied)
        rows = np.append(rows[values > 0], implied)
        columns = np.append(columns[values > 0], np.arange(len(parameters.theta), r))
        order = np.argsort(rows)
        jacobian = rows[order], columns[order], np.ones(len(rows)), np.zeros((n, r + n))
        self._slots = np.concatenate([parameters.slots, implied, np.arange(n) + len(parameters.raw) - n])
        self._kernel = GaussNewton(estimate, jacobian, visits, memory)

    def _outer_scores(self, state: State, model: HMM, basis: Floats, seen: Seen) -> tuple[Floats, Floats]:
        n_averaged = min(state["clock"][0, 2], 2 / state["clock"][0, 1])
        if n_averaged < 100 * len(self._slots) or structure.is_coupled(model):
            return super()._outer_scores(state, model, basis, seen)
        lower, units = np.tril(state["information"]), uncertainty.natural_units(model).ravel()[self._slots, None]
        moves = ratio(basis[self._slots], units)
        return n_averaged * moves.T @ (lower + np.tril(lower, -1).T) @ moves, n_averaged * state["visits"][1]


class Blockwise(Working):
    name = "blocks"

    def _open(self, estimate: Estimate, visits: Floats, memory: float) -> None:
        self._kernel = Blocks(estimate, visits, memory)

    def _raw(self, state: State) -> Floats:
        return state["average"]


def working_method(
    name: str, start: HMM, memory: float, visits: Floats | None = None, is_ambiguous: bool = True
) -> Working:
    """For "auto", Gauss-Newton if it is affordable; the bar is higher where the states are known to be clear."""
    n_numbers = structure.count_numbers(start)
    if name == "newton":
        check_dense("method='newton'", n_numbers)
    is_newton = name == "newton" or (name == "auto" and n_numbers <= (64 if is_ambiguous else 12))
    return (Newton if is_newton else Blockwise)(start, memory, visits)
