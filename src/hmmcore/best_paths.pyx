"""The best paths of one sequence, in order, from the scores of Viterbi's first pass."""

import numpy as np

from libc.math cimport INFINITY

from hmmcore.base.arrays cimport Buffer, borrow, give_back
from hmmcore.base.layout cimport Layout, copy_row, layout_of
from hmmcore.base.simd cimport LANES, splat, vd
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport Piece
from hmmcore.engine.recursion cimport Work, whole_sequence
from hmmcore.ranking cimport Junction, Ranking, Row, check_size, no_paths
from hmmcore.transitions.chain cimport Chain
from hmmcore.transitions.max_plus_tables cimport spell_moves
from hmmcore.transitions.views cimport BACKWARD, MAX_PLUS, Matrix, Moves
from hmmcore.viterbi cimport Viterbi


cdef class KeptScores(Viterbi):
    """Keeps every step's scores and log-densities, and then looks moves up one at a time."""

    cdef Layout layout
    cdef Buffer rows  # the two for each step
    cdef Buffer scratch
    cdef Work work
    cdef Piece piece
    cdef Moves moves

    cdef void first_pass(self, Work* work) noexcept nogil:
        Viterbi.first_pass(self, work)
        if not work.saves_rows:
            return
        cdef Layout layout = self.layout
        cdef Py_ssize_t t
        cdef Py_ssize_t slot = work.saved.length - work.step - work.block.n_steps
        cdef vd* rows = <vd*>self.rows.data + 2 * self.first_time(work, 0) * layout.n_vectors
        for t in range(work.block.n_steps):
            copy_row(layout, work.saved.scores + (slot + t) * layout.stride, rows + 2 * t * layout.n_vectors)
            copy_row(layout, work.saved.log_density + (slot + t) * layout.stride, rows + (2 * t + 1) * layout.n_vectors)

    cdef int open_moves(self) except -1:
        self.scratch = borrow(self.arrange(&self.work, False, 0, NULL))
        self.arrange(&self.work, False, 0, self.scratch.data)
        self.work.pieces = &self.piece
        self.work.n_pieces = 1
        self.work.step = 0
        self.work.block.n_steps = 1
        self.view_step(0)
        return 0

    cdef void view_step(self, Py_ssize_t t) noexcept:
        cdef Matrix unused
        self.piece = whole_sequence(self, t, t + 1)
        self.view_chain(&self.work, MAX_PLUS, BACKWARD, 0, &unused)
        self.transition.view_moves(&self.work.transitions, &self.moves)


cdef class ChainRanking(Ranking):
    cdef KeptScores kept

    cdef Row row(self, Py_ssize_t t, const Junction* before) noexcept:
        cdef Layout layout = self.kept.layout
        cdef const Moves* moves = &self.kept.moves
        cdef vd* spelt = self.kept.work.spare
        cdef const double* future = self.kept.rows.data + 2 * t * layout.n_vectors * LANES
        cdef const double* log_density = future + layout.n_vectors * LANES
        cdef int previous = before.state if t > 0 else self.n_states
        if moves.block != NULL:
            self.kept.view_step(t)
        if spell_moves(layout, moves, 0, splat(previous), spelt, spelt + layout.stride):
            return Row(<double*>spelt, future, <double*>(spelt + layout.stride), log_density)
        return Row(moves.scores.rows.values + previous * moves.scores.rows.pitch, future,
                   moves.logs.rows.values + previous * moves.logs.rows.pitch, log_density)


def best_paths(Chain chain, Emission emission, observations, Py_ssize_t count):
    """Up to `count` paths as the rows of an int32 array, and their log-probabilities. Impossible data has none.

    The first is the one that hmmcore.viterbi gives.
    """
    cdef KeptScores kept = KeptScores.__new__(KeptScores)
    kept.bind(chain, emission, observations)
    cdef Py_ssize_t length = kept.observations.length
    check_size(count, length, kept.n_states)
    kept.is_serial = True
    kept.layout = layout_of(kept.n_states, False)
    kept.rows = borrow(2 * length * kept.layout.n_vectors * LANES)
    if length == 0 or kept.decode_precisely(None, 1, np.empty(length, np.int32)) == -INFINITY:
        return no_paths(length)
    kept.open_moves()
    cdef ChainRanking ranking = ChainRanking.__new__(ChainRanking)
    ranking.kept = kept
    ranking.n_states = kept.n_states
    ranking.length = length
    paths = ranking.ranked(count)
    give_back(kept.scratch)
    give_back(kept.rows)
    return paths
