"""The frame of the decoders that keep back-pointers: a task for each sequence, and scratch for each worker."""

import numpy as np

from hmmcore.base.arrays cimport Buffer, borrow, give_back
from hmmcore.trellis.scores cimport memory_of

cdef object empty = np.empty
cdef object INT32 = np.dtype(np.int32)


cdef class PathTasks(Tasks):
    """A subclass implements decode(), and sets `scores` and `scratch_size`."""

    cdef double decode(self, Py_ssize_t sequence, double* scratch, int worker) noexcept nogil:
        """Write the path of a sequence, and return its log-weight.

        Or return -inf to leave it to the general recursion: if it is impossible or invalid, or its sums are not exact.
        """
        return 0

    cdef int reserve(self, int n_workers) except -1:
        cdef Buffer buffer
        cdef int worker
        for worker in range(n_workers):
            buffer = borrow(self.scratch_size)
            self.buffers.append(buffer)
            self.scratch[worker] = buffer.data
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        self.log_probs[task] = self.decode(task, self.scratch[worker], worker)

    cdef tuple decode_all(self, double work, int workers):
        """The concatenated paths, and the log-weight of each. They should take about `work` nanoseconds in all."""
        path = empty(self.scores.length, INT32)
        log_probs = empty(self.scores.n_sequences)
        self.path = <int32_t*>memory_of(path)
        self.log_probs = <double*>memory_of(log_probs)
        self.buffers = []
        try:
            self.run(self.scores.n_sequences, work, workers)
        finally:
            for buffer in self.buffers:
                give_back(buffer)
        return path, log_probs
