"""Groups of pieces that do not depend on each other, shared among threads."""

from libc.string cimport memset

from hmmcore.base.arrays cimport borrow, give_back, zeros
from hmmcore.base.simd cimport LANES
from hmmcore.engine.pieces cimport has_second_pass
from hmmcore.engine.recursion cimport Work, lanes_of


cdef enum:
    MAX_TASKS = 256
    MAX_STATISTICS = 1 << 22  # doubles, over all tasks


cdef void add_to(double* totals, const double* amounts, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        totals[i] += amounts[i]


cdef class ScratchTasks(Tasks):
    """Each worker borrows scratch for as long as they run."""

    cdef int launch(self, double work, int workers) except -1:
        """Run the tasks, which should take about `work` nanoseconds in all."""
        self.buffers = []
        try:
            self.run(self.n_tasks, work, workers)
        finally:
            for buffer in self.buffers:
                give_back(buffer)
        return 0

    cdef int reserve(self, int n_workers) except -1:
        cdef Buffer buffer
        cdef int worker
        for worker in range(n_workers):
            buffer = borrow(self.scratch_size)
            self.buffers.append(buffer)
            self.scratch[worker] = buffer.data
        return 0


cdef class PieceTasks(ScratchTasks):
    """A task is a run of groups with statistics of its own, so that they can be added up in a fixed order.

    If `selected` is set, only the tasks that hold a piece flagged there are run.
    """

    cdef int allow(self, bint by_lane, Py_ssize_t n_steps) except -1:
        """Get ready for groups of this layout, which save the rows of up to n_steps."""
        cdef Work work
        self.recursion.prepare(by_lane)
        self.scratch_size = max(self.scratch_size, self.recursion.arrange(&work, by_lane, n_steps, NULL))
        return 0

    cdef int divide(self, Py_ssize_t n_groups, double* statistics) except -1:
        """Share the groups among tasks. collect() will add their statistics to `statistics`, unless it is NULL."""
        cdef Py_ssize_t size = self.recursion.n_statistics
        self.n_groups = n_groups
        self.n_tasks = min(n_groups, <int>MAX_TASKS)
        self.destination = statistics
        if statistics != NULL:
            self.n_tasks = min(self.n_tasks, max(4, MAX_STATISTICS // size))
            self.statistics = zeros(self.n_tasks * size)
        return 0

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t group
        cdef Py_ssize_t size = self.recursion.n_statistics
        cdef Py_ssize_t first = task * self.n_groups // self.n_tasks
        cdef Py_ssize_t end = (task + 1) * self.n_groups // self.n_tasks
        cdef double* statistics = NULL
        cdef Py_ssize_t lanes = LANES if self.by_lane else 1
        if self.selected != NULL and not any_set(self.selected, first * lanes, min(end * lanes, self.n_pieces)):
            return
        if self.destination != NULL:
            statistics = self.statistics.data + task * size
            memset(statistics, 0, size * sizeof(double))
        for group in range(first, end):
            if not self.stopped:
                self.run_group(group, statistics, worker)

    cdef void collect(self) noexcept nogil:
        cdef Py_ssize_t task
        cdef Py_ssize_t size = self.recursion.n_statistics
        if self.destination != NULL:
            for task in range(self.n_tasks):
                add_to(self.destination, self.statistics.data + task * size, size)

    cdef void run_group(self, Py_ssize_t group, double* statistics, int worker) noexcept nogil:
        cdef int size = LANES if self.by_lane else 1
        self.run_pieces(self.pieces + group * size, min(size, self.n_pieces - group * size), self.by_lane, statistics,
                        worker)

    cdef void run_pieces(self, Piece* pieces, int count, bint by_lane, double* statistics, int worker) noexcept nogil:
        cdef Work work
        self.recursion.arrange(&work, by_lane, most_saved_steps(pieces, count), self.scratch[worker])
        work.pieces = pieces
        work.n_pieces = count
        work.statistics = statistics
        self.recursion.run(&work, self, worker)


cdef bint any_set(const char* flags, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, end):
        if flags[i]:
            return True
    return False


cdef Py_ssize_t most_saved_steps(const Piece* pieces, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef Py_ssize_t longest = 0
    for i in range(count):
        if has_second_pass(pieces + i):
            longest = max(longest, pieces[i].length + pieces[i].look_ahead)
    return longest


cdef PieceTasks tasks_for(Recursion recursion, Piece* pieces, Py_ssize_t n_pieces, bint by_lane, double* statistics):
    """Tasks that run these pieces in order: LANES to a group if `by_lane`, or else one."""
    cdef PieceTasks tasks = PieceTasks.__new__(PieceTasks)
    tasks.recursion = recursion
    tasks.pieces = pieces
    tasks.n_pieces = n_pieces
    by_lane &= lanes_of(recursion) > 1
    tasks.by_lane = by_lane
    tasks.allow(by_lane, most_saved_steps(pieces, n_pieces))
    tasks.divide((n_pieces + LANES - 1) // LANES if by_lane else n_pieces, statistics)
    return tasks


cdef int run_alone(Recursion recursion, Piece* piece, double* statistics) except -1:
    """Run one piece step after step, with the states in the lanes."""
    cdef PieceTasks tasks = tasks_for(recursion, piece, 1, False, statistics)
    tasks.launch(0, 1)
    tasks.collect()
    return 0
