"""The frame of the decoders that keep back-pointers: a task for each sequence."""

import numpy as np

from hmmcore.trellis.scores cimport memory_of

cdef object empty = np.empty
cdef object INT32 = np.dtype(np.int32)


cdef class PathTasks(ScratchTasks):
    """A subclass implements decode(), and sets `scores` and `scratch_size`."""

    cdef double decode(self, Py_ssize_t sequence, double* scratch, int worker) noexcept nogil:
        """Write the path of a sequence, and return its log-weight.

        Or return -inf to leave it to the general recursion: if it is impossible or invalid, or its sums are not exact.
        """
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        self.log_probs[task] = self.decode(task, self.scratch[worker], worker)

    cdef tuple decode_all(self, double work, int workers):
        """The concatenated paths, and the log-weight of each. They should take about `work` nanoseconds in all."""
        path = empty(self.scores.length, INT32)
        log_probs = empty(self.scores.n_sequences)
        self.path = <int32_t*>memory_of(path)
        self.log_probs = <double*>memory_of(log_probs)
        self.n_tasks = self.scores.n_sequences
        self.launch(work, workers)
        return path, log_probs
