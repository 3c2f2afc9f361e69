"""The moments of a Decoder whose model has durations or a minimum stay."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmcore.emissions.base import Emission as Kernel
from hmmcore.stays.survivors import Survivors, is_tree, trace
from hmmcore.transitions.chain import Chain
from hmmfast._inference.parts import ModelParts
from hmmfast._util.checks import Floats, Integers, whole_number
from hmmfast.storage import stored_array

_LONGEST_RUN = 1 << 14  # steps between releases of settled stays
_NO_STAY = -1


@dataclass(frozen=True)
class StayDecoding:
    """As hmmcore.streams.decoder.Decoding. The nodes are those of hmmcore.stays.survivors."""

    survivors: Survivors
    chain: Chain
    kernel: Kernel
    vector: Floats
    tails: Integers
    parents: Integers
    """A row for each step from `n_settled`. Later moments only append, so they can share it."""
    n_seen: int = 0
    n_settled: int = 0
    last: int = _NO_STAY
    """The last stay of the best path so far."""
    n_forced = 0

    @classmethod
    def opened(cls, model: ModelParts, kernel: Kernel) -> Self:
        n = model.n_states
        survivors = Survivors(model.stay_laws, model.initial)
        nothing = np.full((1, n), _NO_STAY, np.int64)
        return cls(survivors, model.chain, kernel, np.zeros(2 * model.chain.n_carried), nothing[0], nothing)

    @property
    def pending(self) -> int:
        return self.n_seen - self.n_settled

    def provisional(self) -> NDArray[np.int32]:
        return trace(self.parents, self.n_settled, self.last, self.n_seen)

    def advanced(self, values: NDArray[Any], workers: int) -> "tuple[StayDecoding, NDArray[np.int32]] | None":
        moment = self
        settled = [np.empty(0, np.int32)]
        first = 0
        while first < len(values):
            # Finding what is settled costs as much as the pending stays, so a run is at least as long as they are.
            run = values[first : first + max(_LONGEST_RUN, moment.pending)]
            first += len(run)
            parents = moment.parents
            if len(parents) <= moment.pending + len(run):
                parents = np.empty((2 * moment.pending + len(run) + 256, parents.shape[1]), np.int64)
                parents[: moment.pending + 1] = moment.parents[: moment.pending + 1]
            tails = moment.tails.copy()
            before = moment.n_settled
            after = self.survivors.run(
                self.chain, self.kernel, run, moment.vector, tails, parents, before, moment.n_seen
            )
            if after is None:
                return None
            vector, last, n_settled = after
            settled.append(trace(parents, before, last, n_settled))
            moment = replace(moment, vector=vector, tails=tails, parents=parents[n_settled - before :], last=last)
            moment = replace(moment, n_seen=moment.n_seen + len(run), n_settled=n_settled)
        return moment, np.concatenate(settled)

    def state(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("tails", "n_seen", "n_settled", "last")}
        return fields | {"vector": np.trim_zeros(self.vector, "b"), "parents": self.parents[: self.pending + 1].copy()}

    def restored(self, vector: Any, tails: Any, parents: Any, n_seen: Any, n_settled: Any, last: Any) -> Self:
        n = len(self.tails)
        n_seen = whole_number("n_seen", n_seen, 0, 1 << 46)
        n_settled = whole_number("n_settled", n_settled, 0, n_seen)
        tails = stored_array("tails", tails, (n,), np.int64)
        parents = stored_array("parents", parents, (n_seen - n_settled + 1, n), np.int64)
        last = whole_number("last", last, _NO_STAY, 1 << 62)
        written = stored_array("vector", vector, (-1,))
        is_sound = len(written) <= len(self.vector) and (written < np.inf).all()
        if not (is_sound and is_tree(parents, n_settled, np.append(tails, last))):
            raise ValueError("the decoder's state is not consistent")
        vector = np.pad(written, (0, len(self.vector) - len(written)))
        return replace(self, vector=vector, tails=tails, parents=parents, n_seen=n_seen, n_settled=n_settled, last=last)
