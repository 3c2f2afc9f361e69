"""The derivative recursion's results at every step.

The derivative forgets its start as the filter does. So a long sequence is cut into pieces, each begun early from a
guess, and one that does not fit the piece before it is run again from the truth.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.simd cimport LANES, vabs, vd, vmax
from hmmcore.base.wide cimport flatten, row_of
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.batch cimport checked_offsets, longest_first
from hmmcore.engine.pieces cimport OUTERMOST, Piece, pieces_size, seams_size, value_of
from hmmcore.engine.probes cimport measure_overlap
from hmmcore.engine.recursion cimport Work, whole_sequence
from hmmcore.engine.scheduler cimport tasks_for
from hmmcore.engine.seams cimport Partition
from hmmcore.filter cimport LAWS, Filter, rows_of
from hmmcore.tangent cimport Derivative, Tangent, position
from hmmcore.tangent_by_lane cimport LaneDerivative, lane_derivative, may_share_lanes, record_by_lane
from hmmcore.transitions.chain cimport Chain


cdef enum:
    MOST_PIECES = 32
    OVERLAPS_IN_A_PIECE = 16  # at the least, before the pieces are halved again
    OVERLAP_MARGIN = 2  # times the steps that the filter takes to forget
    FEWEST_OVERLAPS = 4  # in a sequence that is cut, since a burn-in must lie inside the piece before
    MANY_SEQUENCES = 8  # one that holds under this fraction of the steps leaves the threads to the others

cdef double WORTH_A_PIECE = 100e3  # nanoseconds
cdef double WORTH_LANES = 30e3
cdef double SEAM_TOLERANCE = 2.0 ** -43  # of the largest score that a parameter has had in the piece before


cdef struct Ends:
    # What a piece keeps after the filter's seams.
    vd* first  # log_slopes as it began
    vd* last  # and as it ended
    vd* largest_scores  # the largest magnitude that each parameter's score has had in it


cdef inline void write_chunks(const vd* chunks, Py_ssize_t stride, double factor, Py_ssize_t n_parameters,
                              double* out) noexcept nogil:
    cdef Py_ssize_t chunk, m
    cdef Py_ssize_t n_whole = n_parameters // LANES
    for chunk in range(n_whole):
        (<vd*>out)[chunk] = chunks[chunk * stride] * factor
    for m in range(n_parameters - n_whole * LANES):
        out[n_whole * LANES + m] = (<const double*>(chunks + n_whole * stride))[m] * factor


cdef class TangentRecorder(Tangent):
    """Writes p, W and g for every step."""

    cdef double* derivatives
    cdef double* scores
    cdef bint shares_lanes  # where there are enough pieces

    cdef Ends ends_of(self, const Piece* piece) noexcept nogil:
        cdef vd* first = <vd*>(piece.seams + seams_size(self.n_states))
        cdef Py_ssize_t size = self.n_chunks * self.n_states
        return Ends(first=first, last=first + size, largest_scores=first + 2 * size)

    cdef void first_pass(self, Work* work) noexcept nogil:
        if work.block.layout.by_lane:
            self.pass_by_lane(work)
        else:
            self.pass_by_state(work)
        self.store(work, work.saved.predicted.mantissa, self.predicted)

    cdef void pass_by_lane(self, Work* work) noexcept nogil:
        """No piece has a given entry, since repairs run by state."""
        cdef LaneDerivative derivative = lane_derivative(self, work.extra)
        cdef const Piece* piece
        cdef Py_ssize_t burn_in = 0
        cdef int p
        for p in range(work.n_pieces):
            burn_in = max(burn_in, work.pieces[p].burn_in)
        if work.step == -burn_in:
            memset(derivative.log_slopes, 0, self.n_states * self.n_parameters * sizeof(vd))
        if work.step == 0:
            memset(derivative.largest_scores, 0, self.n_parameters * sizeof(vd))
            for p in range(work.n_pieces):
                if work.pieces[p].burn_in > 0:
                    self.copy_lane(derivative.log_slopes, self.n_states, p, self.ends_of(work.pieces + p).first)
                else:
                    self.begin_lane(derivative.log_slopes, p)
        self.advance(work, LAWS)
        record_by_lane(self, work, self.derivatives, self.scores)
        for p in range(work.n_pieces):
            piece = work.pieces + p
            if piece.seams != NULL and work.step + work.block.n_steps == piece.length:
                self.copy_lane(derivative.log_slopes, self.n_states, p, self.ends_of(piece).last)
                self.copy_lane(derivative.largest_scores, 1, p, self.ends_of(piece).largest_scores)

    cdef void begin_lane(self, vd* log_slopes, int piece) noexcept nogil:
        cdef Py_ssize_t i, m
        for i in range(self.n_states):
            for m in range(self.n_parameters):
                (<double*>(log_slopes + i * self.n_parameters + m))[piece] = (
                    self.start.data[position(self.n_states, i, m)])

    cdef void copy_lane(self, const vd* rows, Py_ssize_t n_rows, int piece, vd* chunks) noexcept nogil:
        """Copy one piece's entries of rows that have a vector for each parameter, to chunks of LANES parameters."""
        cdef Py_ssize_t i, m
        for i in range(n_rows):
            for m in range(self.n_parameters):
                (<double*>chunks)[position(n_rows, i, m)] = (<const double*>(rows + i * self.n_parameters + m))[piece]

    cdef void pass_by_state(self, Work* work) noexcept nogil:
        cdef Derivative derivative = self.derivative_of(work)
        cdef const Piece* piece = work.pieces
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t r = self.n_parameters
        cdef Py_ssize_t size = self.n_chunks * n * sizeof(vd)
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
        elif work.step == 0 and piece.entry.mark == OUTERMOST:
            self.begin_slopes(time, derivative.log_slopes)
        elif work.step == 0:
            memcpy(derivative.log_slopes, ends.first, size)
        self.advance(work, LAWS)
        for t in range(work.block.n_steps):
            if work.step < 0:
                self.differentiate(work, t, &derivative)
                continue
            if work.saved.is_wide[t]:
                flatten(work.block.layout, row_of(work.block.layout, work.saved.predicted, t))
            predicted = <double*>(work.saved.predicted.mantissa + t * work.block.layout.stride)
            for i in range(n):
                write_chunks(derivative.log_slopes + i, n, predicted[i], r, self.derivatives + ((time + t) * n + i) * r)
            self.differentiate(work, t, &derivative)
            write_chunks(derivative.score, 1, 1, r, self.scores + (time + t) * r)
            if piece.seams != NULL:
                for i in range(self.n_chunks):
                    ends.largest_scores[i] = vmax(vabs(derivative.score[i]), ends.largest_scores[i])
        if piece.seams != NULL and work.step + work.block.n_steps == piece.length:
            memcpy(ends.last, derivative.log_slopes, size)

    cdef bint slopes_agree(self, const Piece* before, const Piece* piece) noexcept nogil:
        """Whether a piece began with the log_slopes that the one before it ended with."""
        cdef Ends left = self.ends_of(before)
        cdef Ends right = self.ends_of(piece)
        cdef Py_ssize_t i, m, at
        cdef double slope, scale
        for i in range(self.n_states):
            for m in range(self.n_parameters):
                at = position(self.n_states, i, m)
                slope = (<double*>left.last)[at]
                scale = max(fabs(slope), (<double*>left.largest_scores)[m])
                if not fabs(slope - (<double*>right.first)[at]) <= SEAM_TOLERANCE * scale:
                    return False
        return True

    cdef double run_split(self, Piece whole, Py_ssize_t overlap, int workers) except? -1:
        """Run one sequence in overlapping pieces, and return its log-likelihood."""
        cdef double work = whole.length * self.step_cost(False)
        cdef double most = min(<double>MOST_PIECES, work / WORTH_A_PIECE,
                               whole.length / <double>(OVERLAPS_IN_A_PIECE * overlap))
        cdef Py_ssize_t index
        cdef Py_ssize_t n_groups = 1 if work < 2 * WORTH_A_PIECE else 2
        cdef bint by_lane = self.shares_lanes and n_groups * LANES * overlap <= whole.length
        cdef Py_ssize_t count = n_groups * LANES if by_lane else 2
        while 2 * count <= most:
            count *= 2
        cdef TangentPartition partition = TangentPartition.__new__(TangentPartition)
        partition.allocate(self, &whole, count, self.n_chunks * (2 * self.n_states + 1) * LANES)
        for index in range(count):
            partition.place(index, whole.length * index // count, whole.length * (index + 1) // count)
        partition.guess_entries(overlap)
        tasks_for(self, partition.pieces, count, by_lane, NULL).launch(work, workers)
        if not partition.join():
            return -INFINITY
        return whole.log_prob.total

    cdef Py_ssize_t overlap_for(self, Piece whole) except -1:
        """Zero if the sequence is better left whole."""
        if MANY_SEQUENCES * whole.length <= self.observations.length:
            return 0
        cdef double work = whole.length * self.step_cost(False)
        if work < (WORTH_LANES if self.shares_lanes else 2 * WORTH_A_PIECE):
            return 0
        cdef Filter plain = Filter.__new__(Filter)
        plain.bind(self.chain, self.emission, self.observations.array)
        plain.effort = self.effort
        plain.overlap_margin = 1
        cdef Py_ssize_t overlap = OVERLAP_MARGIN * measure_overlap(plain, &whole)
        if work < 2 * WORTH_A_PIECE and LANES * overlap > whole.length:
            return 0
        return overlap if FEWEST_OVERLAPS * overlap <= whole.length else 0


cdef class TangentPartition(Partition):
    """The pieces of a TangentRecorder, whose slopes must fit as well as their filters."""

    cdef bint first_pass_fits(self, Py_ssize_t index) noexcept:
        cdef TangentRecorder recorder = <TangentRecorder>self.recursion
        if index > 0 and not recorder.slopes_agree(self.pieces + index - 1, self.pieces + index):
            return False
        return Partition.first_pass_fits(self, index)

    cdef int run(self, Py_ssize_t index) except -1:
        cdef TangentRecorder recorder = <TangentRecorder>self.recursion
        memcpy(recorder.ends_of(self.pieces + index).first, recorder.ends_of(self.pieces + index - 1).last,
               recorder.n_chunks * recorder.n_states * sizeof(vd))
        return Partition.run(self, index)


def tangent(Chain chain, Emission emission, observations, offsets, int workers, jacobian, predicted,
            double[:, :, ::1] derivatives not None, double[:, ::1] scores not None):
    """Fill p (T, N), W (T, N, r) and g (T, r). Returns the log-likelihood of each sequence.

    N counts any histories. `jacobian` is the four arguments of Tangent.set_jacobian.
    """
    cdef TangentRecorder recursion = TangentRecorder.__new__(TangentRecorder)
    recursion.bind(chain, emission, observations)
    recursion.n_shown = chain.n_states
    rows, parameters, coefficients, start = jacobian
    recursion.set_jacobian(rows, parameters, coefficients, start)
    length = recursion.observations.length
    r = recursion.n_parameters
    if ((derivatives.shape[0], derivatives.shape[1], derivatives.shape[2], scores.shape[0], scores.shape[1])
            != (length, chain.n_states, r, length, r)):
        raise ValueError(f"the results must have shapes ({length}, {chain.n_states}, {r}) and ({length}, {r})")
    recursion.predicted = rows_of(recursion, predicted)
    recursion.derivatives = &derivatives[0, 0, 0]
    recursion.scores = &scores[0, 0]
    recursion.shares_lanes = may_share_lanes(recursion)
    if recursion.shares_lanes:
        recursion.n_extra = max(recursion.n_extra, lane_derivative(recursion, NULL).size)

    cdef const int64_t[::1] bounds = checked_offsets(recursion, offsets)
    cdef Py_ssize_t index, overlap
    cdef Py_ssize_t count = bounds.shape[0] - 1
    cdef Buffer storage = zeros(pieces_size(count))
    cdef Piece* pieces = <Piece*>storage.data
    cdef Py_ssize_t n_steps = 0  # of the sequences that are left whole
    cdef Py_ssize_t longest = 0
    cdef const int64_t[::1] order = longest_first(bounds, 0, count)  # so that like lengths share a group
    log_likelihoods = np.zeros(count)
    cdef double[::1] totals = log_likelihoods
    for index in range(count):
        pieces[index] = whole_sequence(recursion, bounds[order[index]], bounds[order[index] + 1])
        overlap = recursion.overlap_for(pieces[index])
        if overlap > 0:
            totals[order[index]] = recursion.run_split(pieces[index], overlap, workers)
            pieces[index].length = 0  # nothing of it is left for the run below
        n_steps += pieces[index].length
        longest = max(longest, pieces[index].length)
    cdef bint by_lane = recursion.shares_lanes and 0 < LANES * longest <= n_steps
    tasks_for(recursion, pieces, count, by_lane, NULL).launch(n_steps * recursion.step_cost(False), workers)
    for index in range(count):
        totals[order[index]] += value_of(pieces[index].log_prob)
    return log_likelihoods if offsets is not None else totals[0]
