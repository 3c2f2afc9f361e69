"""Recursive estimation of a ParametricHMM, which must be built anew in Python whenever theta moves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore.fitting.online import Scores
from hmmfast._inference.gaps import online
from hmmfast._inference.gaps.online import Outputs
from hmmfast._inference.structure import mutable_copy, step_limits
from hmmfast._util.checks import Floats, Integers
from hmmfast.learning import uncertainty
from hmmfast.learning.gradient import Scheme
from hmmfast.learning.online.method import Method, Seen, State
from hmmfast.learning.online.self_tuning import GIVEN_START_STEPS
from hmmfast.learning.scores import starts_within
from hmmfast.learning.uncertainty import complete_information
from hmmfast.parametric import ParametricHMM


class Rebuilding(Method):
    """The compiled recursion gathers scores over a period at a fixed theta; a subclass then moves it."""

    start: ParametricHMM

    def __init__(self, start: ParametricHMM, longest_period: int, **variables: Any) -> None:
        self.start = start
        self._longest = longest_period
        self._current = start, self._scores_of(start)
        kernel_state = self._current[1].first_state()
        del kernel_state["raw"], kernel_state["floors"]
        self.first_state = self._opened(kernel_state) | {"theta": start.parameters, "n_moved": 0, **variables}
        self.first_state["laws"] = np.zeros((longest_period, start.n_states))

    def _scores_of(self, model: ParametricHMM) -> Scores:
        return Scores(mutable_copy(model.core), model.core.jacobian(), self._longest, self._longest > 1)

    def _period(self, state: State) -> int:
        return 1

    def _move(self, state: State, model: ParametricHMM, scores: Floats, laws: Floats) -> State:
        """The entries of the state that change at the end of a period."""
        raise NotImplementedError

    def _accepts(self, theta: Floats) -> bool:
        try:
            model = self.start.with_parameters(theta)
            self._current = model, self._scores_of(model)
        except ValueError:
            return False
        return True

    def estimate(self, state: State) -> ParametricHMM:
        model = self._current[0]
        return model if np.array_equal(model.parameters, state["theta"]) else self.start.with_parameters(state["theta"])

    def _kernel_for(self, state: State) -> tuple[ParametricHMM, Scores, State]:
        """The estimate, its kernel, and the state as that takes it."""
        if (model := self.estimate(state)) is not self._current[0]:
            self._current = model, self._scores_of(model)
        return *self._current, state | dict.fromkeys(("raw", "floors"), model.core.table())

    def _peek(self, state: State, row: Floats, opens: bool, outputs: Outputs) -> float:
        _, kernel, whole_state = self._kernel_for(state)
        return kernel.peek(row, opens, whole_state, *outputs)

    def _take(
        self, state: State, values: NDArray[Any], starts: Integers, outputs: Outputs, n_ahead: int
    ) -> tuple[State, Floats]:
        log_likelihoods = np.zeros(len(starts) + 1)
        first = 0
        while first < len(values) - n_ahead and log_likelihoods.min() > -np.inf:
            model, kernel, whole_state = self._kernel_for(state)
            done = state["n_seen"]
            period = self._period(state)
            end = min(first + max(period - done, 1), len(values) - n_ahead)
            part = starts_within(starts, first, end)
            rows = slice(first, end + n_ahead)
            n_lags = model.core.n_lags
            after, parts = online.update(kernel, n_lags, values[rows], part, whole_state, outputs.at(rows), n_ahead)
            log_likelihoods[starts.searchsorted(first) :][: len(parts)] += parts
            del after["raw"], after["floors"]
            state = state | after | {"laws": state["laws"].copy()}
            state["laws"][done : done + end - first] = outputs.filtered[first:end]
            if state["n_seen"] >= period and parts.min() > -np.inf:
                state |= {"n_seen": 0, "n_moved": state["n_moved"] + period}
                state |= self._move(state, model, state["scores"][:period], state["laws"][:period])
            first = end
        return state, log_likelihoods


class ParametricGradient(Rebuilding):
    """The paper's algorithm. The domain is the box in theta, less whatever `build` refuses."""

    name = "gradient"

    def __init__(self, start: ParametricHMM, scheme: Scheme) -> None:
        if scheme.domain.min_probability is not None:
            raise ValueError("the domain of a ParametricHMM is given by lower and upper, not by min_probability")
        super().__init__(start, 1, exits=np.zeros((1, 2)))
        self._scheme = scheme
        self._box = scheme.domain._box(start.parameters)

    def _move(self, state: State, model: ParametricHMM, scores: Floats, laws: Floats) -> State:
        scheme = self._scheme
        n_exits, first_exit = state["exits"][0]
        if n_exits and scheme.on_exit == "stop":
            return {}
        step = scheme.gain(state["n_moved"]) * scores[0]
        length = float(np.linalg.norm(step))
        theta = np.clip(
            state["theta"] + step * (scheme.max_step / length if length > scheme.max_step else 1), *self._box
        )
        is_valid = self._accepts(theta)
        if is_valid and np.array_equal(theta, state["theta"] + step):
            return {"theta": theta}
        changes = {"exits": np.array([[n_exits + 1, first_exit or state["n_moved"]]], np.float64)}
        if scheme.on_exit == "reset":
            return changes | {"theta": self.start.parameters, "log_slopes": np.zeros_like(state["log_slopes"])}
        return changes | ({"theta": theta} if is_valid and scheme.on_exit == "project" else {})


class ParametricNewton(Rebuilding):
    """Gauss-Newton in theta, with the compiled method's gain and periods that lengthen as the steps shrink."""

    name = "newton"

    def __init__(self, start: ParametricHMM, memory: float) -> None:
        n = start.n_states
        r = len(start.parameters)
        self._memory = memory
        self._worth = min(GIVEN_START_STEPS, memory)
        variables = {
            "information": np.zeros((r, r)),
            "shares": np.full(n, 1 / n),
            "variance": np.array([1 / self._worth]),
        }
        super().__init__(start, int(np.clip(memory / 16, 2, 512)), **variables)

    def _period(self, state: State) -> int:
        return min(self._longest, int(state["n_moved"] + self._worth) // 32 + 1)

    def _information(self, state: State, model: ParametricHMM, damping: float) -> Floats:
        shares = np.append(
            state["shares"] + 0.01 / model.n_states, state["n_sequences"].item() / (state["n_moved"] + self._worth)
        )
        doubt = min(10 * len(state["theta"]) / min(state["n_moved"] + 1, 4 * self._memory), 1)
        return (1 - doubt) * state["information"] + (doubt + damping) * complete_information(model, shares)

    def _move(self, state: State, model: ParametricHMM, scores: Floats, laws: Floats) -> State:
        count = len(scores)
        time = state["n_moved"] + self._worth
        gain = 2 * count / min(time, self._memory)
        rate = min(2 * count / min(state["n_moved"], 4 * self._memory), 1)
        damping = 1 if time > self._memory else 0.01
        speed = gain / (1 + damping)
        changes = {
            "information": state["information"] + rate * (scores.T @ scores / count - state["information"]),
            "shares": state["shares"] + gain * (laws.mean(axis=0) - state["shares"]),
            "variance": (1 - speed) ** 2 * state["variance"] + speed**2 / count,
        }
        information = self._information(state | changes, model, damping)
        scales = 1 / np.sqrt(np.maximum(information.diagonal(), 1e-300))
        step = (
            gain
            * scales
            * np.linalg.solve(
                information * np.outer(scales, scales) + 1e-9 * np.eye(len(scales)), scales * scores.mean(axis=0)
            )
        )

        # No number may move by more than half its unit, or half itself if it is a probability or a rate.
        reach = step_limits(model.core)
        step /= max(
            1, 2 * np.max(np.abs(model.core.parameters.matrix @ step) / (reach + 1e-300), where=reach > 0, initial=0)
        )
        for halving in range(20):
            if self._accepts(theta := state["theta"] + step / 2**halving):
                return changes | {"theta": theta}
        return changes

    def standard_errors(self, state: State, seen: Seen) -> Floats:
        information = self._information(state, self.estimate(state), 0) / state["variance"]
        axes = np.diag(1 / np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1)))
        return uncertainty.errors_from(axes @ information @ axes, axes)
