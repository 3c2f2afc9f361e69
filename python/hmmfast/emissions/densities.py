"""How a family's log-densities reach the recursions: from its kernel, or from Python a page at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmcore import filter as filtering
from hmmcore import smoother, viterbi
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.callbacks import Direct
from hmmcore.streams.decoder import Decoding
from hmmcore.transitions.chain import Chain
from hmmfast._data.inputs import materialised
from hmmfast._data.sequences import Sequences
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted.differences import SLOPE_STEP
from hmmfast.emissions.interpreted.pages import DensityPages
from hmmfast.errors import Place

Recursion = Callable[..., Any]
"""One of hmmcore's over whole sequences: (chain, kernel, observations, offsets, workers, *results)."""
Advanced = tuple[Decoding, NDArray[np.int32]] | None
"""A decoding after a chunk, with the states that have become final; or None if the chunk is impossible."""


class Densities:
    """For a compiled family. `kernel` reads the rows of the data."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def run(self, recursion: Recursion, chain: Chain, data: Sequences, workers: int, *results: Any) -> Any:
        return recursion(chain, self.kernel, data.values, data.offsets, workers, *results)

    def readable(self, data: Sequences) -> tuple[Kernel, NDArray[Any]]:
        """A kernel and its observations, for a call whose results are (T, N) in any case."""
        return self.kernel, data.values

    def decode(self, decoding: Decoding, data: Sequences, workers: int) -> Advanced:
        """Advance a decoding that was made with the kernel from `readable`."""
        return decoding.advanced(data.values, workers)


class InterpretedDensities(Densities):
    """For a family with a part in Python. Its `kernel` calls back for each block, so the methods go by pages."""

    def __init__(self, family: Family, n_states: int) -> None:
        plain, with_slopes = DensityPages(family, n_states), DensityPages(family, n_states, SLOPE_STEP)

        def page(values: NDArray[Any], has_slopes: bool) -> NDArray[np.float64]:
            return (with_slopes if has_slopes else plain).page(values, Place)

        super().__init__(Direct(plain.kernel, with_slopes.kernel, page, len(family.sources(n_states))))
        self._plain = plain
        self._with_slopes = with_slopes

    def run(self, recursion: Recursion, chain: Chain, data: Sequences, workers: int, *results: Any) -> Any:
        needs_slopes = recursion not in (filtering.forward, smoother.smooth, viterbi.viterbi)
        return (self._with_slopes if needs_slopes else self._plain).run(recursion, chain, materialised(data), *results)

    def readable(self, data: Sequences) -> tuple[Kernel, NDArray[Any]]:
        return self._plain.kernel, self._plain.whole(data)

    def decode(self, decoding: Decoding, data: Sequences, workers: int) -> Advanced:
        settled = [np.empty(0, np.int32)]
        for _, page in self._plain.pages(data):
            if (advanced := decoding.advanced(page, workers)) is None:
                return None
            decoding = advanced[0]
            settled.append(advanced[1])
        return decoding, np.concatenate(settled)


def densities_of(family: Family, n_states: int) -> Densities:
    return Densities(family.kernel(n_states)) if family.is_compiled else InterpretedDensities(family, n_states)


def check_observations(family: Family, data: Sequences) -> None:
    """Raise for the first observation that the family cannot take, or on which its code in Python fails."""
    data = materialised(data)
    family.check_values(data)
    if not family.is_compiled and family.n_states is not None:
        for _ in DensityPages(family, family.n_states).pages(data):
            pass


def check_compiled(family: Family, user: str) -> None:
    for part, _ in family.parts():
        if not part.is_compiled:
            raise TypeError(f"{user} needs compiled emissions, and {part.class_name} is not: use hmmfast.fit")
