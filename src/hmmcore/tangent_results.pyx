"""The derivative recursion's results at every step.

The derivative forgets its start as the filter does. So a long sequence is cut into pieces for the threads, each begun
early from a guess, and one that does not fit the piece before it is run again from the truth.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LANES, vabs, vd, vmax
from hmmcore.base.wide cimport flatten, row_of
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.batch cimport checked_offsets
from hmmcore.engine.pieces cimport (
    FIRST_IN,
    FIRST_OUT,
    N_SEAMS,
    OUTERMOST,
    Piece,
    given,
    log_prob_of,
    new_piece,
    seam_of,
    value_of,
)
from hmmcore.engine.probes cimport measure_overlap
from hmmcore.engine.recursion cimport Work
from hmmcore.engine.scheduler cimport run_alone, tasks_for
from hmmcore.filter cimport LAWS, Filter, rows_of
from hmmcore.tangent cimport Derivative, Tangent, position
from hmmcore.transitions.chain cimport Chain


cdef enum:
    MOST_PIECES = 32

cdef double WORTH_A_PIECE = 100e3  # nanoseconds
cdef double SEAM_TOLERANCE = 2.0 ** -43  # of the largest score that a parameter has had in the piece before


cdef struct Ends:
    # What a piece keeps after the filter's seams.
    vd* first  # log_slopes as it began
    vd* last
    vd* largest_scores


cdef inline void write_chunks(const vd* chunks, Py_ssize_t stride, double factor, Py_ssize_t n_parameters,
                              double* out) noexcept nogil:
    cdef Py_ssize_t chunk, m, n_whole = n_parameters // LANES
    for chunk in range(n_whole):
        (<vd*>out)[chunk] = chunks[chunk * stride] * factor
    for m in range(n_parameters - n_whole * LANES):
        out[n_whole * LANES + m] = (<const double*>(chunks + n_whole * stride))[m] * factor


cdef class TangentRecorder(Tangent):
    """Writes p, W and g for every step."""

    cdef double* derivatives
    cdef double* scores

    cdef Ends ends_of(self, const Piece* piece) noexcept nogil:
        cdef vd* first = <vd*>(piece.seams + N_SEAMS * 2 * self.n_states)
        return Ends(first, first + self.n_chunks * self.n_states, first + 2 * self.n_chunks * self.n_states)

    cdef void first_pass(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.derivative_of(work)
        cdef const Piece* piece = work.pieces
        cdef Py_ssize_t i, n = self.n_states, r = self.n_parameters, size = self.n_chunks * n * sizeof(vd)
        cdef Py_ssize_t time = self.first_time(work, 0)
        cdef int t
        cdef const double* predicted
        cdef Ends ends = Ends(NULL, NULL, NULL)
        if piece.seams != NULL:
            ends = self.ends_of(piece)
        if work.step == -piece.burn_in and piece.burn_in > 0:
            memset(derivative.log_slopes, 0, size)
        elif work.step == 0 and piece.burn_in > 0:
            memcpy(ends.first, derivative.log_slopes, size)
        elif work.step == 0:
            memcpy(derivative.log_slopes, <vd*>self.start.data if piece.entry.mark == OUTERMOST else ends.first, size)
        self.advance(work, LAWS)
        for t in range(work.block.n_steps):
            if work.step < 0:
                self.differentiate(work, t, derivative)
                continue
            if work.saved.is_wide[t]:
                flatten(work.block.layout, row_of(work.block.layout, work.saved.predicted, t))
            predicted = <double*>(work.saved.predicted.mantissa + t * work.block.layout.stride)
            for i in range(n):
                write_chunks(derivative.log_slopes + i, n, predicted[i], r, self.derivatives + ((time + t) * n + i) * r)
            self.differentiate(work, t, derivative)
            write_chunks(derivative.score, 1, 1, r, self.scores + (time + t) * r)
            for i in range(self.n_chunks if ends.first != NULL else 0):
                ends.largest_scores[i] = vmax(vabs(derivative.score[i]), ends.largest_scores[i])
        self.store(work, work.saved.predicted.mantissa, self.predicted)
        if ends.first != NULL and work.step + work.block.n_steps == piece.length:
            memcpy(ends.last, derivative.log_slopes, size)

    cdef bint fits(self, const Piece* before, const Piece* piece) noexcept nogil:
        cdef Py_ssize_t i, m, at, n = self.n_states
        cdef Ends left = self.ends_of(before), right = self.ends_of(piece)
        cdef double slope
        for i in range(n):
            for m in range(self.n_parameters):
                at = position(n, i, m)
                slope = (<double*>left.last)[at]
                if not fabs(slope - (<double*>right.first)[at]) <= SEAM_TOLERANCE * max(
                        fabs(slope), (<double*>left.largest_scores)[m]):
                    return False
        return self.first_passes_agree(before.seams + <int>FIRST_OUT * 2 * n, piece.seams + <int>FIRST_IN * 2 * n)

    cdef double run_split(self, Piece whole, Py_ssize_t overlap, int workers) except? -1:
        """Returns the log-likelihood."""
        cdef double work = whole.length * self.step_cost(False), total = 0
        cdef Py_ssize_t index, first, count = 2, n = self.n_states
        while 2 * count <= min(<double>MOST_PIECES, work / WORTH_A_PIECE, whole.length / (16.0 * overlap)):
            count *= 2
        cdef Py_ssize_t room = N_SEAMS * 2 * n + self.n_chunks * (2 * n + 1) * LANES
        cdef Buffer storage = zeros(count * room)
        cdef Piece pieces[MOST_PIECES]
        for index in range(count):
            first = whole.length * index // count
            pieces[index] = new_piece(whole.start + first, whole.length * (index + 1) // count - first,
                                      self.guessed_entry, storage.data + index * room)
            pieces[index].burn_in = overlap
        pieces[0].burn_in, pieces[0].entry = 0, whole.entry
        tasks_for(self, pieces, count, False, NULL).launch(work, workers)
        for index in range(count):
            if index and total > -INFINITY and not self.fits(pieces + index - 1, pieces + index):
                memcpy(self.ends_of(pieces + index).first, self.ends_of(pieces + index - 1).last,
                       self.n_chunks * n * sizeof(vd))
                pieces[index].entry = given(seam_of(pieces + index - 1, FIRST_OUT, n))
                pieces[index].burn_in, pieces[index].log_prob = 0, log_prob_of(0)
                run_alone(self, pieces + index, NULL)
            total += value_of(pieces[index].log_prob)
        return total

    cdef Py_ssize_t overlap_for(self, Piece whole) except -1:
        """Zero if the sequence is better left whole."""
        cdef double work = whole.length * self.step_cost(False)
        if work < 2 * WORTH_A_PIECE:
            return 0
        cdef Filter plain = Filter.__new__(Filter)
        plain.bind(self.chain, self.emission, <object>self.observations.view.obj)
        plain.effort, plain.overlap_margin = self.effort, 1
        cdef Py_ssize_t overlap = 2 * measure_overlap(plain, &whole)
        return overlap if 4 * overlap <= whole.length else 0  # a lead must lie inside the piece before


def tangent(Chain chain, Emission emission, observations, offsets, int workers, jacobian, predicted,
            double[:, :, ::1] derivatives not None, double[:, ::1] scores not None):
    """Fill p (T, N), W (T, N, r) and g (T, r). Returns the log-likelihood of each sequence.

    `jacobian` is the four arguments of Tangent.set_jacobian.
    """
    cdef TangentRecorder recursion = TangentRecorder.__new__(TangentRecorder)
    recursion.bind(chain, emission, observations)
    rows, parameters, coefficients, start = jacobian
    recursion.set_jacobian(rows, parameters, coefficients, start)
    length, r = recursion.observations.length, recursion.n_parameters
    if ((derivatives.shape[0], derivatives.shape[1], derivatives.shape[2], scores.shape[0], scores.shape[1])
            != (length, chain.n_states, r, length, r)):
        raise ValueError(f"the results must have shapes ({length}, {chain.n_states}, {r}) and ({length}, {r})")
    recursion.predicted = rows_of(recursion, predicted)
    recursion.derivatives, recursion.scores = &derivatives[0, 0, 0], &scores[0, 0]

    cdef const int64_t[::1] bounds = checked_offsets(recursion, offsets)
    cdef Py_ssize_t index, overlap, count = bounds.shape[0] - 1
    cdef Buffer storage = zeros(count * (sizeof(Piece) // sizeof(double)))
    cdef Piece* pieces = <Piece*>storage.data
    log_likelihoods = np.zeros(count)
    cdef double[::1] totals = log_likelihoods
    for index in range(count):
        pieces[index] = recursion.whole(bounds[index], bounds[index + 1])
        overlap = recursion.overlap_for(pieces[index]) if 8 * pieces[index].length > bounds[count] else 0
        if overlap > 0:
            totals[index], pieces[index].length = recursion.run_split(pieces[index], overlap, workers), 0
    tasks_for(recursion, pieces, count, False, NULL).launch(length * recursion.step_cost(False), workers)
    for index in range(count):
        totals[index] += value_of(pieces[index].log_prob)
    return log_likelihoods if offsets is not None else totals[0]
