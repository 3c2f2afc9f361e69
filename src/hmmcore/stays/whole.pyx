"""For passes that carry more than their vectors hold, and so cannot have a sequence cut into pieces."""

import numpy as np

from libc.stdint cimport int64_t

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.engine.batch cimport checked_offsets
from hmmcore.engine.pieces cimport Piece, given, pieces_size, value_of
from hmmcore.engine.recursion cimport whole_sequence
from hmmcore.engine.scheduler cimport tasks_for


cdef object run_whole(Recursion recursion, offsets, const double* entry, int workers):
    """As run_sequences(). Unless `entry` is NULL, each sequence begins from that vector."""
    cdef const int64_t[::1] bounds = checked_offsets(recursion, offsets)
    cdef const int64_t[::1] filled = np.flatnonzero(np.diff(bounds)).astype(np.int64)
    cdef Buffer storage = zeros(pieces_size(filled.shape[0]))
    cdef Piece* pieces = <Piece*>storage.data
    cdef Py_ssize_t index
    for index in range(filled.shape[0]):
        pieces[index] = whole_sequence(recursion, bounds[filled[index]], bounds[filled[index] + 1])
        if entry != NULL:
            pieces[index].entry = given(entry)
    tasks_for(recursion, pieces, filled.shape[0], False, NULL).launch(
        recursion.observations.length * recursion.step_cost(False), workers)
    log_probs = np.zeros(bounds.shape[0] - 1)
    for index in range(filled.shape[0]):
        log_probs[filled[index]] = value_of(pieces[index].log_prob)
    return log_probs if offsets is not None else float(log_probs[0])
