"""The tasks that solve one long sequence a chunk at a time.

Each chunk guesses the vectors at its two edges from the steps near them, and its neighbours are solved from those
guesses, all at once. Then the true vectors are carried along the chunks and back. A chunk that started from the true
ones is kept, and any other is solved again. So the guesses decide only how much runs in parallel.

"Before" and "after" follow the first pass, which for Viterbi runs against time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from hmmcore.emissions.patches import Patches
from hmmcore.gaps.gradient import Differentiated
from hmmcore.streams.chunk import ChunkSolver
from hmmfast._inference.gaps.bridge import Bridge, patched
from hmmfast._inference.gaps.expectations import GapCounts, gap_counts
from hmmfast._util.checks import Floats
from hmmfast.distributed._parts import Part
from hmmfast.model import HMM

_SHORTEST_PROBE = 256
_ALWAYS_AFFORDABLE = 1 << 14  # steps, which take less time than a task's own overhead


@dataclass(frozen=True)
class Solved:
    """The vectors are those of hmmcore.streams.chunk."""

    entry: Floats | None
    closing: Floats | None
    log_prob: float
    exit: Floats
    opening: Floats
    result: Any

    @property
    def has_failed(self) -> bool:
        return self.log_prob == -np.inf

    def __sizeof__(self) -> int:
        return 4 * self.exit.nbytes + getattr(self.result, "nbytes", 0)


class Recursion(ChunkSolver):
    """One that can be sent to a worker."""

    def __init__(self, name: str, model: HMM) -> None:
        super().__init__(name, model.core.chain, model.core.kernel)
        self.name = name
        self.model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return Recursion, (self.name, self.model)

    def solved(
        self,
        part: Part,
        entry: Floats | None,
        closing: Floats | None,
        with_second_pass: bool,
        probe: slice | None = None,
    ) -> Solved:
        """The whole chunk, or only the vectors of a `probe`. The smoother's result is GapCounts."""
        stretches = cast(ChunkSolver, self)
        values = part.rows.values
        gaps = part.gaps
        has_counts = self.name == "smoother" and with_second_pass and probe is None
        if gaps is not None:
            weights = np.zeros(gaps.log_densities.shape) if has_counts else None
            kernel, values = patched(self.model.core, values, gaps.steps, Patches(gaps.log_densities, weights))
            stretches = ChunkSolver(self.name, self.model.core.chain, kernel)
        first, end, _ = (probe or slice(None)).indices(len(part.data.values))
        values = values[first : end + self.model.core.n_ahead]
        n_ahead = len(values) - (end - first)
        solved = Solved(entry, closing, *stretches.solve(values, entry, closing, with_second_pass, n_ahead))
        if not has_counts:
            return solved
        if gaps is None or weights is None or solved.has_failed:
            return replace(solved, result=GapCounts(solved.result, None))
        forward = Differentiated(Bridge.of(self.model.core, part.data, gaps.past).filter())
        counts, on_entry = gap_counts(forward, self.model.core.table(), weights, following=gaps.following)
        return replace(solved, result=GapCounts(solved.result + counts, on_entry))

    def first_pass_fits(self, guessed: Solved, before: Solved | None) -> bool:
        if guessed.has_failed or before is None or guessed.entry is None:
            return not guessed.has_failed
        return self.first_passes_agree(before.exit, guessed.entry)

    def second_pass_fits(self, guessed: Solved, after: Solved | None) -> bool:
        if after is None or guessed.closing is None:
            return True
        return self.second_passes_agree(guessed.closing, after.opening, guessed.exit)

    def all_fit(self, chunks: list[Solved]) -> bool:
        neighbours = zip([None, *chunks], chunks, [*chunks[1:], None], strict=False)
        return all(
            self.first_pass_fits(one, before) and self.second_pass_fits(one, after) for before, one, after in neighbours
        )


def _edges(part: Part, is_latest: bool) -> Iterator[slice]:
    """Ever longer runs of the chunk's earliest or latest steps."""
    size = len(part.data.values)
    length = _SHORTEST_PROBE
    longest = max(size // 4, min(size, _ALWAYS_AFFORDABLE))
    while length < longest:
        yield slice(-length, None) if is_latest else slice(length)
        length *= 4
    yield slice(-longest, None) if is_latest else slice(longest)


def guess_exit(recursion: Recursion, part: Part) -> Floats:
    """Start further and further from the edge, until that makes no difference."""
    guess = None
    for rows in _edges(part, not recursion.runs_backward):
        probe = recursion.solved(part, recursion.guessed_entry, None, False, rows)
        if probe.has_failed:
            break
        guess, previous = probe.exit, guess
        if previous is not None and recursion.first_passes_agree(previous, guess):
            break
    return recursion.guessed_entry if guess is None else guess


def guess_opening(recursion: Recursion, part: Part, entry: Floats) -> Floats | None:
    guess = None
    for rows in _edges(part, recursion.runs_backward):
        probe = recursion.solved(part, entry, recursion.guessed_closing, True, rows)
        if probe.has_failed:
            break
        guess, previous = probe.opening, guess
        if previous is not None and recursion.second_passes_agree(previous, guess, entry):
            break
    return recursion.guessed_closing if guess is None else guess


def speculate(recursion: Recursion, part: Part, entry: Floats | None, closing: Floats | None) -> Solved:
    guessed = recursion.solved(part, entry, closing, True)
    # Seams are compared up to a factor, and a guessed closing may be off by one that overflows the statistics.
    has_overflowed = recursion.name == "smoother" and not np.isfinite(guessed.result.counts).all()
    return replace(guessed, log_prob=-np.inf) if has_overflowed else guessed


def carry_first_pass(recursion: Recursion, part: Part, guessed: Solved, before: Solved | None) -> Solved:
    if before is not None and before.has_failed:
        return before
    if recursion.first_pass_fits(guessed, before):
        return seams_of(guessed)
    return recursion.solved(part, before.exit if before else None, None, False)


def carry_second_pass(
    recursion: Recursion, part: Part, guessed: Solved, before: Solved | None, after: Solved | None
) -> Solved:
    """It has a result only if it was solved again; see `result_of`."""
    for neighbour in (before, after):
        if neighbour is not None and neighbour.has_failed:
            return seams_of(neighbour)
    if recursion.first_pass_fits(guessed, before) and recursion.second_pass_fits(guessed, after):
        return seams_of(guessed)
    return recursion.solved(part, before.exit if before else None, after.opening if after else None, True)


def seams_of(solved: Solved) -> Solved:
    """All that a neighbour needs, so that results stay where they are."""
    return replace(solved, result=None)


def result_of(guessed: Solved, carried: Solved) -> Any:
    return guessed.result if carried.result is None else carried.result
