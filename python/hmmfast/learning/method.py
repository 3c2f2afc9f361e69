"""What RecursiveEstimator asks of a method."""

from typing import Any

import numpy as np

from hmmcore import filter as filtering
from hmmfast._checks import Floats, whole_number
from hmmfast._failures import explain, has_failed
from hmmfast._sequences import Sequences
from hmmfast.model import HMM
from hmmfast.storage import stored_array
from hmmfast.streams.base import stored_filter_state

State = dict[str, Any]


class Method:
    """Fixed settings. All that changes is in a state of arrays and numbers, which no call modifies."""

    def first_state(self) -> State:
        raise NotImplementedError

    def advance(self, state: State, data: Sequences, filtered: Floats, position: int) -> tuple[State, float | Floats]:
        """Fill `filtered`; return the next state and the log-likelihoods. `position` is within the open sequence."""
        raise NotImplementedError

    def estimate(self, state: State) -> HMM:
        raise NotImplementedError

    def restored(self, stored: State) -> State:
        """A checkpoint's state, checked against the form of a first one."""
        state = {}
        for name, example in self.first_state().items():
            if isinstance(example, np.ndarray):
                state[name] = stored_array(name, stored[name], example.shape)
                if name != "filter" and not np.isfinite(state[name]).all():
                    raise ValueError(f"{name} is not finite")
            else:
                state[name] = whole_number(name, stored[name], 0)
        state["filter"] = stored_filter_state(state["filter"], self.estimate(state).n_states)
        return state


class ScoreMethod(Method):
    """A method that runs on the derivative recursion, in a subclass of hmmcore.score.Online."""

    start: HMM
    kernel: Any

    def shared_state(self, log_slopes: Floats) -> State:
        raw = self.start._parameters.raw.reshape(-1, self.start.n_states)
        return {"filter": filtering.start_state(self.start._chain), "raw": raw, "log_slopes": log_slopes, "n_seen": 0}

    def advance(self, state: State, data: Sequences, filtered: Floats, position: int) -> tuple[State, float | Floats]:
        after, log_likelihoods = self.kernel.update(data.values, data.offsets, state, filtered)
        if has_failed(log_likelihoods):
            raise explain(self.estimate(state), data, log_likelihoods, state["filter"], position)
        return after, log_likelihoods

    def estimate(self, state: State) -> HMM:
        return self.start._with_raw(state["raw"])
