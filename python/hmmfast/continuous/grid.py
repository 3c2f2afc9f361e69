"""Any densities on an interval, as a finite model on the centres of its cells."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.sequences import Sequences
from hmmfast._util.checks import (
    MAX_STATES,
    Floats,
    batches,
    check_size,
    real_array,
    real_number,
    whole_number,
    worker_count,
)
from hmmfast.continuous._callbacks import Function, FunctionModel, describe_call, returned_array
from hmmfast.continuous._log_chain import LogChain, laws
from hmmfast.continuous._observations import check_range, read
from hmmfast.continuous.results import GridFilterResult, GridPathResult, GridResult, GridSmoothResult
from hmmfast.emissions.precomputed import Precomputed
from hmmfast.errors import ImpossibleSequenceError
from hmmfast.model import HMM
from hmmfast.results import log_probs_of

R = TypeVar("R", bound=GridResult)

_RESOLVED = 0.1  # the most by which the log of a step's total mass may differ between two grids
# A possible step is given at least this probability, since a rarer one could underflow. Paths through the floor hold
# under 2^-100 of what they do under the higher floor, so they are negligible unless that one changes the result.
_FLOOR = 2.0**-440
_HIGHER_FLOOR = 2.0**-340
_UNCHANGED = 1e-6


class _Grid(NamedTuple):
    """One more state takes the mass that leaves the interval, and explains no observation.

    So the rows need only a common factor to sum to one, and no path is favoured for passing near an edge.
    """

    centres: Floats
    log_width: float
    log_mass: float
    """The log of that factor: the largest mass that a step keeps."""
    log_initial: Floats
    log_steps: Floats
    transition: Floats
    """(N + 1, N + 1), in which rare steps may have underflowed."""
    is_rare: NDArray[np.bool_]
    """Which of those steps are possible, but under the higher floor."""
    log_densities: Floats
    """(T, N + 1), with the prior, which may be too peaked to be held as probabilities, added to each first row."""

    def finite(self, floor: float = _FLOOR) -> HMM:
        """The finite model, with its rare steps raised to the floor."""
        n = len(self.centres)
        transition = np.maximum(self.transition, floor * self.is_rare)
        transition[:n, n] = np.maximum(transition[:n, n], floor)  # a state that never has mass slows the filter
        return HMM(transition, Precomputed(), np.append(np.full(n, 1 / n), 0))

    def in_logs(self, data: Sequences, log_width: float) -> LogChain:
        """The same with no floor, for data that takes a rare step. Each state counts `log_width`."""
        return LogChain(self.log_steps, Sequences(self.log_densities[:, :-1] + log_width, data.bounds))

    def log_probs(self, data: Sequences, finite: Any, log_width: float) -> Floats:
        """The finite model's, with its uniform start and its factor undone. Each state counts `log_width`."""
        lengths = np.diff(data.bounds)
        per_step = self.log_mass - self.log_width
        undone = math.log(len(self.centres)) + (lengths - 1) * per_step + lengths * log_width
        return log_probs_of(finite) + np.where(lengths > 0, undone, 0)


def _are_unchanged(log_likelihoods: Any, under_higher_floor: Any) -> bool:
    """False too if they are so large that rounding would hide a change."""
    hidden = 1e-18 * np.abs(log_likelihoods)
    return bool((np.abs(log_likelihoods - under_higher_floor) + hidden < _UNCHANGED).all())


class GridModel(FunctionModel):
    """A state confined to an interval, with any densities: paths that leave the interval count for nothing.

    Parameters
    ----------
    log_transition : function (u, v)
        The log-density of state v after state u. Like the next two, it takes arrays that broadcast.
    log_observation : function (x, y)
        The log-density of observation y in state x.
    interval : (low, high)
    log_initial : function (x), optional
        The log-density of the first state, uniform by default.
    points : int
        The number of cells to begin with.
    tolerance : float or None
        The cells are halved until that changes no sequence's log-probability by more than this for each step.
        With None, the first grid is used unchecked.
    max_points : int
        A call that would need more cells raises. Time grows as the square of their number.
    """

    interval: tuple[float, float]
    log_initial: Function | None
    points: int
    tolerance: float | None
    max_points: int

    def __init__(
        self,
        log_transition: Function,
        log_observation: Function,
        interval: ArrayLike,
        log_initial: Function | None = None,
        points: int = 128,
        tolerance: float | None = 0.005,
        max_points: int = 4096,
    ) -> None:
        self._set_functions(log_transition=log_transition, log_observation=log_observation, log_initial=log_initial)
        ends = tuple(real_array("interval", interval, 1).tolist())
        if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
            raise ValueError(f"interval is {ends}, but it must be a low end and a higher one")
        points = whole_number("points", points, 2, MAX_STATES - 1)
        tolerance = None if tolerance is None else real_number("tolerance", tolerance, above=0)
        max_points = whole_number("max_points", max_points, 2 if tolerance is None else 2 * points, MAX_STATES - 1)
        self._set(interval=ends, points=points, tolerance=tolerance, max_points=max_points)

    def _log_density(self, name: str, *arguments: Floats) -> Floats:
        shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
        values = returned_array(name, self._call(name, *arguments), shape)
        invalid = ~(values < np.inf)
        if invalid.any():
            call = describe_call(name, arguments, invalid)
            raise ValueError(f"{call} is {values[invalid][0]}, but a log-density must be finite or -inf")
        return values

    def _grid(self, data: Sequences, n: int) -> _Grid:
        low, high = self.interval
        y = data.values
        check_size("the log-densities on the grid", (len(y), n + 1))
        width = (high - low) / n
        centres = low + width * (np.arange(n) + 0.5)

        log_steps = self._log_density("log_transition", centres[:, None], centres)
        peak = max(float(log_steps.max()), -1e300)
        transition = np.zeros((n + 1, n + 1))
        with np.errstate(under="ignore"):
            np.exp(log_steps - peak, out=transition[:n, :n])
            mass = max(float(transition.sum(axis=1).max()), 1)
            transition /= mass
        transition[:, n] = np.maximum(1 - transition.sum(axis=1), 0)

        log_initial = np.full(n, -math.log(high - low))
        if self.log_initial is not None:
            log_initial = self._log_density("log_initial", centres)
        log_densities = np.zeros((len(y), n + 1))
        observed = np.flatnonzero(~np.isnan(y))
        for rows in batches(len(observed), n):
            log_densities[observed[rows], :n] = self._log_density("log_observation", centres, y[observed[rows], None])
        log_densities[data.starts, :n] += log_initial
        log_densities[:, n] = -np.inf
        is_rare = np.zeros(transition.shape, bool)
        is_rare[:n, :n] = (transition[:n, :n] < _HIGHER_FLOOR) & (log_steps > -np.inf)
        log_mass = peak + math.log(mass * width)
        return _Grid(centres, math.log(width), log_mass, log_initial, log_steps, transition, is_rare, log_densities)

    def _refined(self, data: Sequences, infer: Callable[[_Grid], R]) -> R:
        check_range(data)
        n = self.points
        lengths = np.maximum(np.diff(data.bounds), 1)
        coarser: tuple[float, Any] | None = None
        while True:
            grid = self._grid(data, n)
            is_last = self.tolerance is None or 2 * n > self.max_points
            change = math.inf
            try:
                result = infer(grid)
            except ImpossibleSequenceError:
                if is_last:
                    raise
                coarser, n = None, 2 * n  # a narrow density may have fallen between the centres
                continue
            if self.tolerance is None:
                return result._noting(grid.centres, None)
            # A path can stay put on two grids, and score the same, if both are too coarse for it to take a step.
            if coarser is not None and (abs(grid.log_mass - coarser[0]) < _RESOLVED or lengths.max(initial=0) < 2):
                change = float((np.abs(log_probs_of(result) - coarser[1]) / lengths).max(initial=0))
            if change <= self.tolerance:
                return result._noting(grid.centres, change)
            if is_last:
                fault = f"the log-probability still changed by {change:.2g} a step, over tolerance={self.tolerance}"
                raise ValueError(
                    f"at {n} points {fault if change < math.inf else 'the densities are still narrower than the cells'}"
                    ": narrow the interval, or raise max_points or tolerance"
                )
            coarser = (grid.log_mass, log_probs_of(result))
            n = 2 * n

    def filter(self, y: Any, lengths: ArrayLike | None = None, *, workers: int | None = None) -> GridFilterResult:
        """The probability of each cell given the observations so far, with each state's `mean` and `variance`."""
        data = read(y, lengths)

        def infer(grid: _Grid) -> GridFilterResult:
            lengths = np.diff(data.bounds)
            finite = grid.finite().filter(grid.log_densities, lengths, workers=workers)
            is_exact = True
            if grid.is_rare.any():
                rough = grid.finite(_HIGHER_FLOOR).filter(grid.log_densities, lengths, workers=workers)
                is_exact = _are_unchanged(log_probs_of(finite), log_probs_of(rough))
                is_exact &= np.abs(finite.filtered - rough.filtered).max(initial=0) < _UNCHANGED
            with np.errstate(all="ignore"):
                if is_exact:
                    log_likelihoods = grid.log_probs(data, finite, grid.log_width)
                    filtered = finite.filtered[:, :-1]
                    predicted = finite.predicted[:, :-1]
                else:
                    forward = grid.in_logs(data, grid.log_width).forward()
                    log_likelihoods = forward.log_likelihoods
                    filtered, predicted = laws(forward.log_filtered), laws(forward.log_predicted)
                predicted[data.starts] = np.exp(grid.log_initial - grid.log_initial.max())
                predicted /= np.maximum(predicted.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
            return GridFilterResult(data, log_likelihoods, filtered, predicted)

        return self._refined(data, infer)

    def smooth(self, y: Any, lengths: ArrayLike | None = None, *, workers: int | None = None) -> GridSmoothResult:
        """The probability of each cell given the whole sequence, with each state's `mean` and `variance`."""
        data = read(y, lengths)

        def infer(grid: _Grid) -> GridSmoothResult:
            lengths = np.diff(data.bounds)
            finite = grid.finite().smooth(grid.log_densities, lengths, workers=workers)
            if grid.is_rare.any():
                higher = grid.finite(_HIGHER_FLOOR)
                rough = higher.log_likelihood(grid.log_densities, lengths, per_sequence=True, workers=workers)
                if not _are_unchanged(log_probs_of(finite), rough):
                    chain = grid.in_logs(data, grid.log_width)
                    with np.errstate(under="ignore"):
                        forward = chain.forward()
                        return GridSmoothResult(data, forward.log_likelihoods, chain.posterior(forward))
            return GridSmoothResult(data, grid.log_probs(data, finite, grid.log_width), finite.posterior[:, :-1])

        return self._refined(data, infer)

    def viterbi(self, y: Any, lengths: ArrayLike | None = None, *, workers: int | None = None) -> GridPathResult:
        """The most probable path through the centres, and the log of its joint density with y."""
        data = read(y, lengths)

        def infer(grid: _Grid) -> GridPathResult:
            finite = grid.finite().viterbi(grid.log_densities, np.diff(data.bounds), workers=workers)
            # The floor only flatters other paths, so one that does not use it is the best.
            uses_floor = grid.transition[np.roll(finite.states, 1), finite.states] < _FLOOR
            uses_floor[data.starts] = False
            if uses_floor.any():
                log_probs, states = grid.in_logs(data, 0).viterbi(worker_count(workers))
                return GridPathResult(data, log_probs, grid.centres[states])
            return GridPathResult(data, grid.log_probs(data, finite, 0), grid.centres[finite.states])

        return self._refined(data, infer)
