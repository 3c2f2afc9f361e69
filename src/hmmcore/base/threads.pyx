"""Numbered tasks shared among threads that never take the GIL. OpenMP is avoided because it hangs after fork.

A helper that has finished stays awake for a moment, since waking it costs as much as a short call does.
"""

import os

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from libc.stdlib cimport calloc, free, getenv

from hmmcore.base.cgroups import cpu_quota


cdef extern from "Python.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interruptible)

cdef extern from * nogil:
    """
    #define take_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    #define peek(status) __atomic_load_n(status, __ATOMIC_ACQUIRE)
    #define change(status, from, to) __sync_bool_compare_and_swap(status, from, to)
    #if defined(__x86_64__)
    #define relax() __builtin_ia32_pause()
    #elif defined(__aarch64__)
    #define relax() __asm__ volatile("isb")
    #else
    #define relax() ((void)0)
    #endif
    """
    Py_ssize_t take_next(Py_ssize_t* counter)
    int peek(int* status)
    bint change(int* status, int expected, int replacement)
    void relax()

cdef extern from *:
    """
    /* threadpoolctl knows this library by this symbol. */
    #ifdef _WIN32
    __declspec(dllexport)
    #else
    __attribute__((visibility("default")))
    #endif
    void hmmcore_threads(void) {}
    """

cdef enum:
    AWAKE
    ASLEEP
    CALLED
    WORKING
    SPINS = 8192  # a few tenths of a millisecond
    NAP = 100  # microseconds

cdef struct Helper:
    int status
    int worker
    void* tasks
    PyThread_type_lock alarm  # released to wake the helper
    PyThread_type_lock never  # never released: something to nap on
    Helper* next

# Work is estimated in nanoseconds of one core.
cdef double WORK_PER_THREAD = 20e3
cdef double WORK_BETWEEN_POLLS = 10e6

cdef Helper* unemployed = NULL  # a stack, guarded by the GIL


def forget_helpers():
    """A forked child inherits the records, but not the threads."""
    global unemployed
    unemployed = NULL


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_helpers)


cdef int CPU_QUOTA = min(cpu_quota() or MAX_WORKERS, MAX_WORKERS)
cdef bint HAS_PROCESS_CPU_COUNT = hasattr(os, "process_cpu_count")
cdef int outside_limit = MAX_WORKERS


cdef int count_in(bytes variable) except -1:
    """The number of threads that an environment variable asks for, or 0 if it asks for none."""
    if getenv(variable) == NULL:  # far quicker than os.environ
        return 0
    # OpenMP allows a list, with one count for each level of nesting.
    setting = os.environ.get(variable.decode(), "").partition(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return min(int(setting), MAX_WORKERS)
    if setting and variable == b"HMMFAST_NUM_THREADS":
        raise ValueError(f"HMMFAST_NUM_THREADS is {setting!r}, but it must be a positive whole number")
    return 0


cdef int usable_cores() except -1:
    if HAS_PROCESS_CPU_COUNT:  # from Python 3.13, and it obeys -X cpu_count
        return min(os.process_cpu_count() or 1, CPU_QUOTA)
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), CPU_QUOTA)
    return min(os.cpu_count() or 1, CPU_QUOTA)


cdef int configured_workers() except -1:
    return (count_in(b"HMMFAST_NUM_THREADS") or count_in(b"OMP_NUM_THREADS") or count_in(b"PYTHON_CPU_COUNT")
            or usable_cores())


cpdef int default_workers() except -1:
    """HMMFAST_NUM_THREADS, else OMP_NUM_THREADS, else PYTHON_CPU_COUNT, else the cores that this process may use.

    It is never more than limit_default_workers allows.
    """
    return min(configured_workers(), outside_limit)


def limit_default_workers(limit):
    """For the whole process. A limit that does not bind is dropped, since that is how threadpoolctl lifts one."""
    global outside_limit
    outside_limit = max(limit, 1) if limit < configured_workers() else MAX_WORKERS


cdef void serve(void* argument) noexcept nogil:
    cdef Helper* helper = <Helper*>argument
    cdef int spins = 0
    while True:
        if peek(&helper.status) == CALLED and change(&helper.status, CALLED, WORKING):
            (<Tasks>helper.tasks).drain(helper.worker)
            change(&helper.status, WORKING, AWAKE)
            spins = 0
        elif spins < SPINS:
            relax()
            spins += 1
        elif change(&helper.status, AWAKE, ASLEEP):
            PyThread_acquire_lock(helper.alarm, WAIT_LOCK)
            spins = 0


cdef Helper* hire() noexcept:
    """NULL if no thread can be had, in which case the others do its share."""
    global unemployed
    cdef Helper* helper = unemployed
    if helper != NULL:
        unemployed = helper.next
        return helper
    helper = <Helper*>calloc(1, sizeof(Helper))
    if helper != NULL:
        helper.alarm = PyThread_allocate_lock()
        helper.never = PyThread_allocate_lock()
        if helper.alarm != NULL and helper.never != NULL:
            PyThread_acquire_lock(helper.alarm, WAIT_LOCK)
            PyThread_acquire_lock(helper.never, WAIT_LOCK)
            if <long>PyThread_start_new_thread(serve, helper) != -1:
                return helper
    free(helper)
    return NULL


cdef void call(Helper* helper) noexcept nogil:
    if not change(&helper.status, AWAKE, CALLED):
        change(&helper.status, ASLEEP, CALLED)
        PyThread_release_lock(helper.alarm)


cdef void dismiss(Helper* helper, Tasks tasks) noexcept nogil:
    """Withdraw the call, or wait until the helper has left the tasks: it writes into the caller's arrays."""
    cdef int spins = 0
    change(&helper.status, CALLED, AWAKE)
    while peek(&helper.status) == WORKING:
        if spins < SPINS:
            relax()
            spins += 1
        else:
            PyThread_acquire_lock_timed(helper.never, NAP, False)
            tasks.interrupted(0, NAP * 1e3)


cdef class Tasks:
    """A subclass implements `perform`. Tasks are cut by the input alone, so results never depend on the threads."""

    cdef int reserve(self, int n_workers) except -1:
        """Allocate whatever workers 0 to n_workers - 1 need."""
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        """Must not take the GIL, except through interrupted()."""

    cdef int run(self, Py_ssize_t count, double work, int workers) except -1:
        """Perform tasks 0 to count - 1. The caller is worker 0; `workers` of 0 uses as many as `work` repays."""
        global unemployed
        cdef Helper* helpers[MAX_WORKERS]
        cdef int index
        cdef int n_helpers = 0
        if workers == 0 and count > 1 and work >= 2 * WORK_PER_THREAD:
            workers = <int>min(<double>default_workers(), work / WORK_PER_THREAD)
        workers = max(1, min(workers, count, <int>MAX_WORKERS))
        self.reserve(workers)
        self.count = count
        self.next_task = 0
        self.stopped = False
        while n_helpers + 1 < workers:
            helpers[n_helpers] = hire()
            if helpers[n_helpers] == NULL:
                break
            helpers[n_helpers].tasks = <void*>self
            helpers[n_helpers].worker = n_helpers + 1
            n_helpers += 1
        with nogil:
            for index in range(n_helpers):
                call(helpers[index])
            self.drain(0)
            for index in range(n_helpers):
                dismiss(helpers[index], self)
        for index in reversed(range(n_helpers)):
            helpers[index].next = unemployed
            unemployed = helpers[index]
        if self.interruption is not None:
            interruption = self.interruption
            self.interruption = None
            raise interruption
        return 0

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
                poll_with_gil(self)
        return self.stopped

    cdef void poll(self) noexcept:
        try:
            PyErr_CheckSignals()
        except BaseException as interruption:
            self.interruption = interruption
            self.stopped = True


cdef void poll_with_gil(Tasks tasks) noexcept with gil:
    tasks.poll()
