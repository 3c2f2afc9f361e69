"""The two recursive methods that need no tuning: Gauss-Newton, and stepwise EM on blocks."""

from typing import cast

import numpy as np

from hmmcore.fitting.gauss_newton import GaussNewton
from hmmcore.fitting.mutable_model import MutableModel
from hmmcore.fitting.online import tails_after
from hmmcore.fitting.stepwise_em import StepwiseEM
from hmmfast._data.inputs import Columns
from hmmfast._data.sequences import Sequences
from hmmfast._inference import structure
from hmmfast._inference.gaps.online import Outputs
from hmmfast._inference.structure import mutable_copy, natural_units, own_scales
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, Integers, check_dense
from hmmfast.learning import uncertainty
from hmmfast.learning.online.method import Method, Seen, State
from hmmfast.learning.scores import score_sums_along
from hmmfast.model import HMM, with_table

GIVEN_START_STEPS = 1000.0
"""How many observations a given start model counts for."""

_LEAST_SCALE = 1e-6  # of its starting value, for a variance
_PRIOR_EVENTS = 2
_UNSEEN_EVENTS = 3
_MANY_EVENTS = 100
_OVERDISPERSED = 1.5  # times the variance that the model gives the scores; less could be chance


class SelfTuning(Method):
    """`visits`, for each state and then for the initial law, is what a start that was fitted to data is worth."""

    def __init__(self, start: HMM, memory: float, visits: Floats | None) -> None:
        n = start.n_states
        table = start.core.table()
        self.start = start
        self.visits = visits
        self._memory = memory
        worth = np.append(np.full(n, GIVEN_START_STEPS / n), n) if visits is None else visits
        floors = np.where(structure.is_counted(start.core).reshape(table.shape), 1e-300, -np.inf)
        scales = own_scales(start.core)
        for group in start.core.parameters.groups:
            if group.implied is None:
                floors.flat[group.positive_slots] = _LEAST_SCALE * scales[group.positive_slots]
        self._open(mutable_copy(start.core, floors), worth * min(1, memory / worth[:n].sum()), memory)
        self.first_state = self._opened(self._kernel.first_state())

    def _open(self, estimate: MutableModel, visits: Floats, memory: float) -> None:
        raise NotImplementedError

    def state_after(self, values: Floats, emission_floors: Floats) -> State:
        """The first state of a start that was fitted to `values`: with their floors and their tails."""
        state = dict(self.first_state)
        model = self.start
        rows = slice(model.core.layout.first_emission_row(model.n_states), -1)
        floors = state["floors"] = state["floors"].copy()
        floors[rows] = np.maximum(floors[rows], np.minimum(emission_floors, state["raw"][rows]))
        own = values.reshape(len(values), -1)[:, : model.core.kernel.n_columns]
        observed = own[~np.isnan(model.core.family.inputs.present(own)).all(axis=1)]
        heights = np.sort(model.core.kernel.log_densities(observed).T.copy().max(axis=0))
        # The very lowest may be wild.
        if len(heights) > 16 and np.isfinite(lowest := heights[1 + len(heights) // 4096]):
            state["tails"] = tails_after(len(heights), heights[-1], lowest)
        return state

    def _table_in(self, state: State) -> Floats:
        return state["raw"]

    def worth(self, state: State) -> Floats:
        """The visits behind the estimate."""
        visits = state["visits"][0]
        return visits * (state["clock"][0, 0] / visits[:-1].sum())

    def estimate(self, state: State) -> HMM:
        core = self.start.core
        is_stationary = core.is_stationary and (core.has_opening or state["n_sequences"].item() < 2)
        return with_table(self.start, self._table_in(state), is_stationary)

    def _spread(self, state: State) -> Floats:
        """For each number, a measure of how much its scores have varied."""
        raise NotImplementedError

    def standard_errors(self, state: State, seen: Seen) -> Floats:
        """Those that the estimate would have if it were the truth, widened where the data varies more than that."""
        model = self.estimate(state)
        time, variance = state["clock"][0, :2]
        values, starts = _simulated(model, seen, int(state["n_sequences"].item()))
        visits = self.worth(state) / (time * variance)
        errors = _errors_by_simulation(model, visits, values, starts)

        twin = type(self)(model, self._memory, self.worth(state))
        twin_state, _ = twin.advance(twin.first_state, values, starts, Outputs.empty(len(values), model.n_states))
        dispersion = ratio(self._spread(state), twin._spread(twin_state))
        exposure = model.core.exposures(visits)
        chances = structure.chances_in(model.core, np.ones(len(visits)))
        is_counted = structure.is_counted(model.core).reshape(errors.shape)
        events = model.core.exposures(visits * min(1, len(values) / time))
        events *= np.where(is_counted, model.core.table() * chances, 1)
        errors *= np.sqrt(np.where((dispersion > _OVERDISPERSED) & (events > _MANY_EVENTS), dispersion, 1))
        # A count of few events says less about its rate than the curvature at that count suggests.
        return np.where(is_counted, np.hypot(errors, _UNSEEN_EVENTS**0.5 / ((exposure + 1) * chances)), errors)


def _simulated(model: HMM, seen: Seen, n_sequences: int) -> tuple[Floats, Integers]:
    """Data from the model, as gappy and in sequences as long as that seen; and the rows at which those start."""
    rng = np.random.default_rng(0)
    total = int(np.clip(200 * len(model.parameters), 50_000, 200_000))
    length = max(min(total, seen.n_steps // max(n_sequences, 1)), 1)
    starts = np.arange(0, min(total, 4000 * length), length)
    if seen.last_rows is not None:
        return _simulated_with_inputs(model, seen, starts, length, rng), starts
    drawn = [model.sample(length, rng).observations for _ in starts]
    if model.core.n_lags and seen.n_missing[0]:
        # A missing value is missing as a lag too.
        drawn = [np.where(rng.random(length) * seen.n_steps < seen.n_missing[0], np.nan, y) for y in drawn]
        return model.core.reader.sequences(drawn, None).values, starts
    values = model.core.reader.sequences(drawn, None).values
    values = values.reshape(len(values), -1).astype(np.float64)
    values[rng.random(values.shape) * seen.n_steps < seen.n_missing] = np.nan
    return values, starts


def _simulated_with_inputs(model: HMM, seen: Seen, starts: Integers, length: int, rng: "np.random.Generator") -> Floats:
    """The last inputs that were seen come round again and again."""
    reader = model.core.reader
    inputs = cast(Columns, reader.inputs)
    assert seen.last_rows is not None
    sequences = []
    for start in starts:
        columns = inputs.inputs_in(seen.last_rows.take(start + np.arange(length), axis=0, mode="wrap"))
        drawn = model.core.sample(Sequences(np.zeros((length, reader.n_columns)), inputs=columns), rng).observations
        values = np.array(reader.encode(drawn, "y"), np.float64).reshape(length, -1)
        values[rng.random(values.shape) * seen.n_steps < inputs.observed(seen.n_missing[None])] = np.nan
        sequences.append(inputs.attach(Sequences(values, inputs=columns)).values)
    return np.vstack(sequences)


def _errors_by_simulation(model: HMM, visits: Floats, values: Floats, starts: Integers) -> Floats:
    """Of the table, for an estimate with `visits` behind it, from the scores of simulated data."""
    table = model.core.table()
    units = natural_units(model.core).ravel()
    chances = structure.chances_in(model.core, np.ones(len(visits)))

    def information_in(basis: Floats) -> Floats:
        sums = score_sums_along(model, basis, values, starts)
        exposure = model.core.exposures(np.append(sums.visits, len(starts))).ravel()
        scales = uncertainty.complete_deviations(basis, units, exposure)
        scales /= uncertainty.complete_deviations(basis, units, model.core.exposures(visits).ravel())
        # A rare event may be absent from the simulation, and the complete-data information then stands in for it. The
        # scores show that by not summing to zero: they do if other states can pass for the event.
        rising = np.where(basis.max(axis=0) > 0, basis.argmax(axis=0), basis.argmin(axis=0))
        is_counted = structure.is_counted(model.core)[rising]
        events = exposure[rising] * np.where(is_counted, (table * chances).ravel()[rising], 1)
        imbalance = sums.total / (basis[rising, np.arange(len(rising))] * (exposure[rising] + 1e-9))
        doubt = np.where(events < _MANY_EVENTS, _PRIOR_EVENTS / (events + _PRIOR_EVENTS), 0)
        doubt = np.where(is_counted & (exposure[rising] > _MANY_EVENTS), doubt * imbalance.clip(-1, 1) ** 2, doubt)
        scales *= np.sqrt(1 - doubt)
        return sums.outer * np.outer(scales, scales) + np.diag(doubt)

    return uncertainty.table_errors(model, np.ones(table.shape, bool), visits, information_in)


class GaussNewtonMethod(SelfTuning):
    name = "newton"

    def _open(self, estimate: MutableModel, visits: Floats, memory: float) -> None:
        n = self.start.n_states
        parameters = self.start.core.parameters
        # Each entry of a law is a coordinate, the implied one too, so that all are treated alike.
        rows, columns, values = parameters.jacobian()
        implied = np.unique(rows[values < 0])
        r = len(parameters.theta) + len(implied)
        rows = np.append(rows[values > 0], implied)
        columns = np.append(columns[values > 0], np.arange(len(parameters.theta), r))
        order = np.argsort(rows)
        jacobian = rows[order], columns[order], np.ones(len(rows)), np.zeros((n, r + n))
        self._slots = np.concatenate([parameters.slots, implied, np.arange(n) + len(parameters.table) - n])
        self._kernel = GaussNewton(estimate, jacobian, visits, memory)

    def _spread(self, state: State) -> Floats:
        spread = np.zeros(state["raw"].shape)
        spread.flat[self._slots] = state["spread"][0]
        return ratio(spread, self.start.core.exposures(state["visits"][1]))


class StepwiseEMMethod(SelfTuning):
    name = "blocks"

    def _open(self, estimate: MutableModel, visits: Floats, memory: float) -> None:
        self._kernel = StepwiseEM(estimate, visits, memory)

    def _table_in(self, state: State) -> Floats:
        return state["average"]

    def _spread(self, state: State) -> Floats:
        # The mean began at zero, which still has the weight that the start has.
        return state["spread"] / max(1 - (self.first_state["clock"][0, 0] / state["clock"][0, 0]) ** 2, 1e-9)


def self_tuning_method(
    name: str, start: HMM, memory: float, visits: Floats | None = None, is_ambiguous: bool = True
) -> SelfTuning:
    """For "auto", Gauss-Newton if it is affordable; the bar is higher where the states are known to be clear."""
    n_numbers = structure.count_numbers(start.core)
    if name == "newton":
        check_dense("method='newton'", n_numbers)
    is_newton = name == "newton" or (
        name == "auto" and not start.core.stays and n_numbers <= (64 if is_ambiguous else 12)
    )
    return (GaussNewtonMethod if is_newton else StepwiseEMMethod)(start, memory, visits)
