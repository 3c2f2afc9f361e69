"""The filter of one observation at a time, for which setting up a call would cost far more than the step."""

import numpy as np

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport Buffer, Series, series_of, zeros
from hmmcore.base.threads cimport Tasks
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport LogProb, Piece, given, new_piece, seams_size
from hmmcore.engine.recursion cimport Work
from hmmcore.filter cimport LOG_PROB_SIZE, Filter, gain_of, write_state
from hmmcore.transitions.chain cimport Chain

cdef object empty = np.empty
cdef object ndarray = np.ndarray
cdef frozenset NUMBERS = frozenset([float, int, *(np.dtype(code).type for code in "bhilqBHILQfd")])


cdef double* memory_of(array, Py_ssize_t size) except NULL:
    """The caller keeps the array alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef double* memory = <double*>view.buf
    cdef bint fits = view.len == size * <Py_ssize_t>sizeof(double)
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(f"the array must have {size} entries")
    return memory


cdef class FilterStep:
    """FilterStep(chain, emission, codes), for one thread at a time. With `codes`, it takes labels, not numbers."""

    cdef Filter recursion
    cdef Work work
    cdef Tasks tasks
    cdef Buffer observation, scratch, seams
    cdef dict codes
    cdef tuple shape
    cdef double log_score

    def __init__(self, Chain chain not None, Emission emission not None, dict codes):
        self.observation = zeros(emission.n_columns)
        self.codes = codes
        self.shape = (1, emission.n_states)
        self.recursion = Filter.__new__(Filter)
        self.tasks = Tasks.__new__(Tasks)
        self.recursion.bind(chain, emission, self.observation.array[None])
        self.recursion.prepare(False)
        self.recursion.log_scores = &self.log_score
        self.scratch = zeros(self.recursion.arrange(&self.work, False, 0, NULL))
        self.recursion.arrange(&self.work, False, 0, self.scratch.data)
        self.seams = zeros(seams_size(chain.n_carried))

    cdef bint take(self, chunk) except -1:
        """False unless the chunk is plainly one observation."""
        cdef Series series
        cdef const double* row
        cdef Py_ssize_t n_columns = self.observation.size
        if type(chunk) is list and len(<list>chunk) == 1:
            chunk = (<list>chunk)[0]
        elif type(chunk) is ndarray and self.codes is None and chunk.size == n_columns and 0 < chunk.ndim < 3:
            if chunk.dtype.type not in NUMBERS or not (chunk.dtype.isnative and chunk.flags.aligned):
                return False
            series = series_of(chunk, False)
            if series.length > 1 and series.view.ndim == 2:
                return False
            row = series.read(0, series.length, self.observation.data)
            if row != self.observation.data:
                memcpy(self.observation.data, row, n_columns * sizeof(double))
            return True
        if self.codes is not None:
            chunk = self.codes.get(chunk) if type(chunk) is str else None
        if n_columns > 1 or type(chunk) not in NUMBERS or type(chunk) is int and not -2 ** 53 < chunk < 2 ** 53:
            return False
        self.observation.data[0] = chunk
        return True

    def resume(self, chunk, state):
        """As hmmcore.filter.resume, with its laws and log c. None for any other chunk, or an impossible one."""
        if not self.take(chunk):
            return None
        cdef Py_ssize_t n = self.recursion.n_carried
        cdef Py_ssize_t size = 2 * n + LOG_PROB_SIZE
        cdef Piece piece = new_piece(0, 1, given(memory_of(state, size)), self.seams.data)
        cdef LogProb before = (<const LogProb*>(piece.entry.vector + 2 * n))[0]
        after = empty(size)
        filtered = empty(self.shape)
        predicted = empty(self.shape)
        self.recursion.filtered = memory_of(filtered, self.recursion.n_shown)
        self.recursion.predicted = memory_of(predicted, self.recursion.n_shown)
        piece.log_prob = before
        self.work.pieces = &piece
        self.work.n_pieces = 1
        self.recursion.run(&self.work, self.tasks, 1)
        cdef double log_likelihood = gain_of(before, piece.log_prob)
        if log_likelihood == -INFINITY:
            return None
        write_state(&piece, n, memory_of(after, size))
        return after, log_likelihood, filtered, predicted, self.log_score
