"""What RecursiveEstimator asks of a method."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmcore.fitting.online import Online
from hmmfast._inference.gaps import online
from hmmfast._util.checks import Floats, Integers, whole_number
from hmmfast.model import HMM, with_table
from hmmfast.storage import stored_array
from hmmfast.streams.base import stored_filter_state

State = dict[str, Any]

_SINCE_VERSION_2 = ("floors", "spread", "tails")  # an older checkpoint starts these afresh


class Seen(NamedTuple):
    """The shape of the data so far."""

    n_steps: int
    n_missing: Integers
    """For each column."""


class Method:
    """Fixed settings and a start. All that changes is in a state of arrays and counts, which no call modifies."""

    name: str
    start: HMM
    first_state: State
    visits: Floats | None = None
    """What the start is worth, where it comes from data."""
    _kernel: Online

    def advance(self, state: State, values: NDArray[Any], starts: Integers, filtered: Floats) -> tuple[State, Floats]:
        """As hmmcore.fitting.online.Online.update."""
        return online.update(self._kernel, self.start.core.n_lags, values, starts, state, filtered)

    def estimate(self, state: State) -> HMM:
        return with_table(self.start, state["raw"])

    def standard_errors(self, state: State, seen: Seen) -> Floats:
        """Of the table; or of theta, for a ParametricHMM."""
        raise ValueError("method='gradient' has no standard errors, since its gain is not matched to the information")

    def restored(self, stored: State) -> State:
        """A checkpoint's state, checked against the form of a first one."""
        state: State = {}
        stored = {name: self.first_state[name] for name in _SINCE_VERSION_2 if name in self.first_state} | stored
        for name, example in self.first_state.items():
            if isinstance(example, np.ndarray):
                state[name] = stored_array(name, stored[name], example.shape)
                is_valid = state[name] < np.inf if name == "floors" else np.isfinite(state[name])
                if name not in ("filter", "entry", "waiting", "repeats") and not is_valid.all():
                    raise ValueError(f"{name} is not finite")
            else:
                state[name] = whole_number(name, stored[name], 0)
        state["filter"] = stored_filter_state(state["filter"], self.estimate(state).n_states)
        return state
