cdef enum:
    MAX_WORKERS = 256

cdef class Tasks:
    cdef Py_ssize_t count
    cdef Py_ssize_t next_task
    cdef bint stopped
    cdef double work_since_poll
    cdef object interruption

    cdef int reserve(self, int n_workers) except -1
    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil
    cdef int run(self, Py_ssize_t count, double work, int workers) except -1
    cdef void drain(self, int worker) noexcept nogil
    cdef bint interrupted(self, int worker, double work) noexcept nogil
    cdef void poll(self) noexcept

cpdef int default_workers() except -1
