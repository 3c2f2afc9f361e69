"""How many steps a recursion takes to forget its start, measured on the data."""

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.engine.costs cimport (
    MANY_PROBES,
    SHORTEST_PROBE,
    count_probes,
    longest_probe,
    overlap_foreseen,
    probes_at_once,
)
from hmmcore.engine.pieces cimport FIRST_OUT, given, new_piece, seam_of, seams_size
from hmmcore.engine.scheduler cimport PieceTasks, tasks_for


cdef enum:
    HEAD_START = 3  # steps of burn-in, which give the second probe of a pair a different vector
    STAGES = 3  # a stage adds this fraction of the steps so far

cdef double SLOWEST_OVER_MEAN = 1.2


cdef double mean_bits_apart(PieceTasks tasks) noexcept:
    cdef Py_ssize_t index
    cdef double total = 0
    for index in range(0, tasks.n_pieces, 2):
        total += tasks.recursion.bits_apart(tasks.pieces[index].entry.vector, tasks.pieces[index + 1].entry.vector)
    return total / (tasks.n_pieces // 2)


cdef double steps_to_merge(PieceTasks tasks, Py_ssize_t stage, Py_ssize_t limit) except -1:
    """Run the pairs of probes in `tasks`, `stage` steps at first, until each pair agrees.

    If they do not by `limit`, the result is more than that: as their pace foretells, or infinite.
    """
    cdef Recursion recursion = tasks.recursion
    cdef Piece* probes = tasks.pieces
    cdef Py_ssize_t index
    cdef Py_ssize_t done = 0
    cdef Py_ssize_t early = 0  # steps, after which the pace is measured
    cdef double early_bits = INFINITY
    cdef double bits
    cdef bint merged = False
    while not merged and done < limit:
        stage = min(max(stage, <Py_ssize_t>SHORTEST_PROBE), limit - done)
        for index in range(tasks.n_pieces):
            probes[index].length = stage
        tasks.launch(0, 1)
        for index in range(tasks.n_pieces):
            probes[index].start += stage
            probes[index].burn_in = 0
            probes[index].entry = given(seam_of(probes + index, FIRST_OUT, recursion.n_carried))
        merged = True
        for index in range(0, tasks.n_pieces, 2):
            merged &= recursion.first_passes_agree(probes[index].entry.vector, probes[index + 1].entry.vector)
        done += stage
        stage = done // STAGES
        if not merged and early == 0 and done >= limit // 8:
            early = done
            early_bits = mean_bits_apart(tasks)
    if merged:
        return done
    bits = mean_bits_apart(tasks)
    if not bits < early_bits < INFINITY:
        return INFINITY
    return SLOWEST_OVER_MEAN * (done + (done - early) * bits / (early_bits - bits))


cdef Py_ssize_t measure_overlap(Recursion recursion, const Piece* whole) except -1:
    """Run a few stretches from two different starts until each pair merges. Zero if that takes too long."""
    cdef Py_ssize_t limit = longest_probe(recursion, whole.length)
    if limit == 0:
        return 0
    cdef int n_probes = count_probes(recursion, whole.length)
    cdef Py_ssize_t index, start
    cdef Py_ssize_t room = seams_size(recursion.n_carried)
    cdef Py_ssize_t spacing = (whole.length - limit - SHORTEST_PROBE) // (n_probes // 2)
    cdef Buffer seams = zeros(n_probes * room)
    cdef Piece probes[MANY_PROBES]
    for index in range(n_probes):
        start = whole.start + SHORTEST_PROBE + index // 2 * spacing + spacing // 2
        probes[index] = new_piece(start, 0, recursion.guessed_entry, seams.data + index * room)
        if index % 2:
            probes[index].burn_in = HEAD_START

    # A few at a time, so that a recursion that never forgets wastes little.
    cdef PieceTasks tasks = tasks_for(recursion, probes, probes_at_once(recursion), True, NULL)
    cdef double slowest = 0
    for index in range(n_probes // tasks.n_pieces):
        tasks.pieces = probes + index * tasks.n_pieces
        slowest = steps_to_merge(tasks, <Py_ssize_t>slowest, limit)
        if slowest > limit:
            return overlap_foreseen(recursion, whole.length, slowest * recursion.overlap_margin)
    return <Py_ssize_t>(slowest * recursion.overlap_margin)
