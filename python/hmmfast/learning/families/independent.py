"""What learning needs to know about Independent: each part's own, on its columns and its rows of the raw table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._checks import Floats
from hmmfast.emissions.independent import Independent
from hmmfast.learning.families.base import Family, family_of
from hmmfast.learning.families.support import Support


class IndependentFamily(Family):
    def __init__(self, example: Independent, sample: Floats) -> None:
        super().__init__(example, sample)
        self.parts = [
            (family_of(part, sample[:, columns]), columns, rows)
            for (part, columns), (_, rows) in zip(example._parts(), example._rows(), strict=True)
        ]
        self.is_counted = np.vstack([np.broadcast_to(part.is_counted, (part.size, 1)) for part, _, _ in self.parts])

    def emission(self, raw: Floats) -> Independent:
        return Independent(*(part.emission(raw[rows]) for part, _, rows in self.parts))

    def floors(self) -> Floats:
        return np.vstack([np.broadcast_to(part.floors(), (part.size, 1)) for part, _, _ in self.parts])

    def local(self, windows: Floats) -> Floats:
        return np.vstack([part.local(windows[:, :, columns]) for part, columns, _ in self.parts])

    def pooled(self, left: Floats, right: Floats, share: Any) -> Floats:
        return np.concatenate([part.pooled(left[rows], right[rows], share) for part, _, rows in self.parts])

    def nudged(self, raw: Floats, noise: Floats) -> Floats:
        return np.vstack([part.nudged(raw[rows], noise[rows]) for part, _, rows in self.parts])

    def scattered(self, local: Floats, rng: "np.random.Generator") -> Floats:
        return np.vstack([part.scattered(local[rows], rng) for part, _, rows in self.parts])

    def tied(self, raw: Floats) -> Floats:
        for part, _, rows in self.parts:
            part.tied(raw[rows])
        return raw

    def pooling_loss(self, left: Floats, right: Floats, left_count: Any, right_count: Any) -> Floats:
        losses = [part.pooling_loss(left[rows], right[rows], left_count, right_count) for part, _, rows in self.parts]
        return np.sum(losses, axis=0)

    def support(self, raw: Floats, occupancy: Floats) -> Support:
        unearned, is_handful = zip(*(part.support(raw[rows], occupancy) for part, _, rows in self.parts), strict=True)
        return Support(np.sum(unearned, axis=0), np.any(is_handful, axis=0))

    def has_twin_parts(self, raw: Floats, occupancy: Floats) -> NDArray[np.bool_]:
        return np.any([part.has_twin_parts(raw[rows], occupancy) for part, _, rows in self.parts], axis=0)
