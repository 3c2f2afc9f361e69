"""Numbered tasks shared among Python threads, without the GIL. OpenMP is avoided because it hangs after fork."""

import os

from cpython.exc cimport PyErr_CheckSignals


cdef extern from *:
    """
    #define take_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    Py_ssize_t take_next(Py_ssize_t* counter) nogil

# Work is estimated in nanoseconds of one core.
cdef double WORK_PER_THREAD = 75e3
cdef double WORK_BETWEEN_POLLS = 10e6

cdef dict pools = {}  # by process id, since a forked child inherits a pool but not its threads


cpdef int default_workers() except -1:
    """HMMFAST_NUM_THREADS, else OMP_NUM_THREADS, else the cores that this process may use."""
    for name in ("HMMFAST_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP allows a list, with one count for each level of nesting.
        setting = os.environ.get(name, "").partition(",")[0].strip()
        if setting.isdecimal() and int(setting) > 0:
            return min(int(setting), MAX_WORKERS)
        if setting and name == "HMMFAST_NUM_THREADS":
            raise ValueError(f"{name} is {setting!r}, but it must be a positive whole number")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


cdef object pool():
    process = os.getpid()
    if process not in pools:
        from concurrent.futures import ThreadPoolExecutor
        pools[process] = ThreadPoolExecutor(MAX_WORKERS, "hmmfast")
    return pools[process]


cdef class Tasks:
    """A subclass implements `perform`. Tasks are cut by the input alone, so results never depend on the threads."""

    cdef int reserve(self, int n_workers) except -1:
        """Allocate whatever workers 0 to n_workers - 1 need."""
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        pass

    cdef int run(self, Py_ssize_t count, double work, int workers) except -1:
        """Perform tasks 0 to count - 1. The caller is worker 0; `workers` of 0 uses as many as `work` repays."""
        if workers == 0 and count > 1 and work >= 2 * WORK_PER_THREAD:
            workers = <int>min(<double>default_workers(), work / WORK_PER_THREAD)
        workers = max(1, min(workers, count, <int>MAX_WORKERS))
        self.reserve(workers)
        self.count, self.next_task, self.stopped = count, 0, False
        helpers = []
        try:
            for worker in range(1, workers):
                try:
                    helpers.append(pool().submit(self.assist, worker))
                except RuntimeError:  # no thread can start, as at interpreter exit: the caller does the work
                    break
            with nogil:
                self.drain(0)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException:
            # Helpers write into the caller's arrays, so they must stop before the exception unwinds.
            self.stopped = True
            for helper in helpers:
                if not helper.cancel():
                    helper.exception()
            raise
        if self.interruption is not None:
            interruption, self.interruption = self.interruption, None
            raise interruption
        return 0

    def assist(self, int worker):
        with nogil:
            self.drain(worker)

    cdef void drain(self, int worker) noexcept nogil:
        cdef Py_ssize_t task = take_next(&self.next_task)
        while task < self.count and not self.stopped:
            self.perform(task, worker)
            task = take_next(&self.next_task)

    cdef bint interrupted(self, int worker, double work) noexcept nogil:
        """Report work done. A long task calls this often and returns when it is true, so that Ctrl-C answers."""
        if worker == 0:
            self.work_since_poll += work
            if self.work_since_poll > WORK_BETWEEN_POLLS:
                self.work_since_poll = 0
                with gil:
                    self.poll()
        return self.stopped

    cdef void poll(self) noexcept:
        try:
            PyErr_CheckSignals()
        except BaseException as interruption:
            self.interruption = interruption
            self.stopped = True
