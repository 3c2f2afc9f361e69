"""How many steps a recursion takes to forget its start, measured on the data."""

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LANES
from hmmcore.engine.pieces cimport FIRST_OUT, N_SEAMS, given, new_piece
from hmmcore.engine.recursion cimport has_two_passes
from hmmcore.engine.scheduler cimport MOST_SAVED_BYTES, PieceTasks, tasks_for
from hmmcore.engine.transfer cimport repays_transfer, transfer_cost


cdef enum:
    FEW_PROBES = 8
    MANY_PROBES = 32

cdef double WORTH_SPLITTING = 10e3  # nanoseconds


cdef Py_ssize_t longest_overlap(Recursion recursion, Py_ssize_t length) noexcept nogil:
    # For a large band, the states in the lanes are nearly as quick as pieces are at their best.
    cdef bint is_large_band = recursion.n_states > MOST_IN_LANES and recursion.transition.is_banded
    cdef int thrift = 8 if is_large_band and not recursion.transition.is_mixing else 1
    if not has_two_passes(recursion):
        return length // LANES // thrift
    return min(length // LANES, MOST_SAVED_BYTES // recursion.saved_bytes(True) // 3) // thrift


cdef Py_ssize_t measure_overlap(Recursion recursion, const Piece* whole) except -1:
    """Sweep a few stretches from two different starts until each pair merges. Zero if that takes too long."""
    cdef double serial_cost = whole.length * recursion.step_cost(False)
    # Forgetting is slower in some states than in others, so sample more of them where that costs next to nothing.
    cdef int n_probes = MANY_PROBES if whole.length >= 1 << 17 else FEW_PROBES
    cdef double probe_cost = recursion.step_cost(True) / recursion.effort * (FEW_PROBES // LANES)
    cdef double budget = serial_cost / (5 if recursion.transition.is_mixing else 10)  # a mixing chain does forget
    if recursion.transition.has_epsilon:
        budget = serial_cost / 6  # the alternative is wide
    elif repays_transfer(recursion, whole.length):
        # Probes that never merge are likely to be in wide numbers, too.
        budget = whole.length * transfer_cost(recursion) / (10 if recursion.transition.is_mixing else 60)
    cdef Py_ssize_t longest = longest_overlap(recursion, whole.length)
    budget = max(budget, WORTH_SPLITTING)
    cdef Py_ssize_t limit = <Py_ssize_t>min(budget / probe_cost, longest / recursion.overlap_margin)
    if serial_cost < WORTH_SPLITTING or limit < SHORTEST_PROBE:
        return 0
    cdef Py_ssize_t index, first, done, stage, slowest = 0, size = 2 * recursion.n_states
    cdef Py_ssize_t spacing = (whole.length - limit - SHORTEST_PROBE) // (n_probes // 2)
    cdef Buffer seams = zeros(n_probes * N_SEAMS * size)
    cdef Piece probes[MANY_PROBES]
    for index in range(n_probes):
        probes[index] = new_piece(whole.start + SHORTEST_PROBE + index // 2 * spacing + spacing // 2, 0,
                                  recursion.guessed_entry, seams.data + index * N_SEAMS * size)
        probes[index].burn_in = index % 2 * 3
    cdef PieceTasks tasks = tasks_for(recursion, probes, FEW_PROBES, True, NULL)
    cdef bint merged
    # A few at a time, so that a recursion that never forgets wastes little.
    for first in range(0, n_probes, FEW_PROBES):
        tasks.pieces, done, merged, stage = probes + first, 0, False, max(<Py_ssize_t>SHORTEST_PROBE, slowest)
        while not merged:
            stage = min(stage, limit - done)
            if stage == 0:
                return 0
            for index in range(first, first + FEW_PROBES):
                probes[index].length = stage
            tasks.launch(0, 1)
            done, merged = done + stage, True
            for index in range(first, first + FEW_PROBES):
                probes[index].start += stage
                probes[index].burn_in, probes[index].entry = 0, given(probes[index].seams + <int>FIRST_OUT * size)
                if index % 2:
                    merged &= recursion.first_passes_agree(probes[index - 1].entry.vector, probes[index].entry.vector)
            stage = max(<Py_ssize_t>SHORTEST_PROBE, done // 3)
        slowest = done
    return <Py_ssize_t>(slowest * recursion.overlap_margin)
