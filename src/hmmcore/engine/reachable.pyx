"""Which states a path can be in at each step, given the observations up to it.

Viterbi's first pass runs backward and measures scores from the best state's, without knowing whether any path gets
there. If none does, and a wild observation puts the others 1e17 below it, their differences round away. Ruling it out
restores them.

A state may also be reachable, but lead nowhere or cost more than it gains. A rough best path tells which those are.
"""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport Layout, largest, n_pieces
from hmmcore.base.simd cimport if_equal, if_less, splat
from hmmcore.engine.batch cimport run_sequences
from hmmcore.engine.pieces cimport guessed, outermost
from hmmcore.engine.recursion cimport in_body
from hmmcore.transitions.step cimport step
from hmmcore.transitions.views cimport FORWARD, MAX_PLUS, Matrix

cdef double FAR_BETTER = 2.0 ** 24  # in log-density


cdef class Reachable(Recursion):
    """A forward pass of scores that are 0 or -inf. Its log-probability is 0, or -inf for impossible data."""

    cdef unsigned char[:, ::1] flags

    cdef int prepare(self, bint by_lane) except -1:
        return self.transition.prepare(MAX_PLUS, FORWARD, by_lane)

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef Matrix matrix
        cdef vd impossible = splat(-INFINITY)
        cdef vd* row
        cdef int t, k
        self.view_chain(work, MAX_PLUS, FORWARD, 1, &matrix)
        self.emission.log_density(work.block, work.log_density)
        for t in range(work.block.n_steps):
            row = work.log_density + t * layout.stride
            for k in range(layout.n_vectors):
                row[k] = if_less(impossible, work.first_vector.mantissa[k] + row[k], splat(0), impossible)
            work.log_prob.total += if_equal(largest(layout, row), splat(0), splat(0), impossible)
            self.record(work, t, <const double*>row)
            step(layout, MAX_PLUS, &matrix, t, row, work.first_vector.mantissa)

    cdef void record(self, const Work* work, int t, const double* row) noexcept nogil:
        cdef Py_ssize_t time, state
        cdef Py_ssize_t pitch = n_pieces(work.block.layout)
        cdef int piece
        for piece in range(pitch):
            if in_body(work, piece):
                time = self.first_time(work, piece) + t
                for state in range(self.n_states):
                    self.flags[time, state] = row[state * pitch + piece] == 0


cdef tuple reachable_states(Recursion served, offsets, int workers, first_states):
    """For the data of `served`, a Viterbi recursion, whose sequences begin in one of the (N,) flagged `first_states`.

    Returns (T, N) flags, and whether each sequence is possible at all.
    """
    cdef Reachable recursion = Reachable.__new__(Reachable)
    cdef Buffer entry = zeros(2 * served.n_states)
    entry.array[:served.n_states] = np.where(first_states, 0, -INFINITY)
    flags = np.zeros((served.observations.length, served.n_states), np.uint8)
    recursion.share_inputs(served)
    recursion.start_entry = outermost(entry.data)
    recursion.guessed_entry = guessed(entry.data)
    recursion.effort = 1
    recursion.is_serial = True
    recursion.flags = flags
    return flags, run_sequences(recursion, offsets, NULL, workers) == 0


cdef void rule_out(Recursion recursion, const Work* work, const unsigned char* reachable,
                   vd* log_density) noexcept nogil:
    """Give -inf to the block's log-densities wherever the (T, N) flags are off. Its pieces must not overlap."""
    cdef Layout layout = work.block.layout
    cdef Py_ssize_t t, state
    cdef Py_ssize_t n = recursion.n_states
    cdef Py_ssize_t pitch = n_pieces(layout)
    cdef const unsigned char* flags
    cdef int piece
    for piece in range(pitch):
        if not in_body(work, piece):
            continue
        flags = reachable + recursion.first_time(work, piece) * n
        for t in range(work.block.n_steps):
            for state in range(n):
                if not flags[t * n + state]:
                    (<double*>(log_density + t * layout.stride))[state * pitch + piece] = -INFINITY


cdef void rule_out_rivals(Recursion recursion, const Work* work, const int* path, vd* log_density) noexcept nogil:
    """Give -inf to each state that fits far better than the one on this (T,) path, which found no way to use it."""
    cdef Layout layout = work.block.layout
    cdef Py_ssize_t t, state
    cdef Py_ssize_t pitch = n_pieces(layout)
    cdef double* row
    cdef double ceiling
    cdef int piece
    for piece in range(pitch):
        if not in_body(work, piece):
            continue
        for t in range(work.block.n_steps):
            row = <double*>(log_density + t * layout.stride) + piece
            ceiling = row[path[recursion.first_time(work, piece) + t] * pitch] + FAR_BETTER
            for state in range(recursion.n_states):
                if row[state * pitch] > ceiling:
                    row[state * pitch] = -INFINITY
