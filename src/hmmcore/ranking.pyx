"""Paths in order of their probability.

A backward pass gives the best score of the future from every state at every step. So any path is a better one
with a *detour*: at some step it takes a worse move, at a known loss, and from there it does its best. A path that has
been found keeps the least loss still untried at each step after its own detour, and the next path is the best of
those over all. That costs O(T) a path, and O(N) more for each step until it rejoins the best.
"""

import heapq

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.string cimport memcpy

from hmmcore.base.arrays cimport zeros
from hmmcore.base.simd cimport LANES, lanes_less, splat, vd

cdef double MOST_ENTRIES = 2.0 ** 28  # of the paths, and of the kept scores


cdef class Path:
    """One that has been found, with its detours."""


cdef inline Py_ssize_t since_of(Py_ssize_t t, const Junction* before, int state) noexcept:
    return before.since if t > 0 and before.state == state else t


cdef class Ranking:
    """A subclass implements row(). If that depends on how long the stay has lasted, it sets `heeds_stays`."""

    cdef Row row(self, Py_ssize_t t, const Junction* before) noexcept:
        """`before` is not to be read at the first step. The row lasts until the next is asked for."""
        return Row(NULL, NULL, NULL, NULL)

    cdef Junction best_junction(self, Py_ssize_t t, const Junction* before) noexcept:
        """With the log-probability of this step alone."""
        cdef Row row = self.row(t, before)
        cdef double score
        cdef double best = -INFINITY
        cdef double second = -INFINITY
        cdef int k, state
        cdef int chosen = 0
        cdef int detour = 0
        for k in range((self.n_states + LANES - 1) // LANES):
            if k < self.n_states // LANES and not lanes_less(splat(second),
                                                             (<const vd*>row.moves)[k] + (<const vd*>row.future)[k]):
                continue
            for state in range(k * LANES, min((k + 1) * LANES, self.n_states)):
                score = row.moves[state] + row.future[state]
                if score > best:
                    second, detour = best, chosen
                    best, chosen = score, state
                elif score > second:
                    second, detour = score, state
        return Junction(state=chosen, detour=detour, since=since_of(t, before, chosen), loss=best - second,
                        log_prob=row.logs[chosen] + row.log_density[chosen])

    cdef void try_next(self, Row row, Junction* junction) noexcept:
        """Move on to the next detour, in order of score and then of state."""
        cdef double score
        cdef double tried = row.moves[junction.detour] + row.future[junction.detour]
        cdef double best = -INFINITY
        cdef int state
        cdef int last = junction.detour
        for state in range(self.n_states):
            score = row.moves[state] + row.future[state]
            if score > best and (score < tried or score == tried and state > last):
                best = score
                junction.detour = state
        junction.loss += tried - best

    cdef Path new_path(self):
        cdef Path path = Path.__new__(Path)
        path.storage = zeros(self.length * sizeof(Junction) // sizeof(double))
        path.steps = <Junction*>path.storage.data
        return path

    cdef double finish(self, Junction* steps, Py_ssize_t first, const Junction* best) noexcept:
        """Do the best from step `first` on, and return its log-probability. `best` is the best path's, or NULL."""
        cdef Py_ssize_t t
        cdef Py_ssize_t end = first
        while end < self.length and (best == NULL or steps[end - 1].state != best[end - 1].state
                                     or self.heeds_stays and steps[end - 1].since != best[end - 1].since):
            steps[end] = self.best_junction(end, steps + end - 1)
            end += 1
        cdef double log_prob = 0
        if end < self.length:
            memcpy(steps + end, best + end, (self.length - end) * sizeof(Junction))
            log_prob = best[end].log_prob
        for t in range(end - 1, first - 1, -1):
            log_prob += steps[t].log_prob
            steps[t].log_prob = log_prob
        return log_prob

    cdef Path branch(self, Path parent, const Junction* best):
        """The path that takes the best of a parent's open detours."""
        cdef Path path = self.new_path()
        cdef Py_ssize_t t = parent.best_open
        cdef Junction* junction = parent.steps + t
        cdef Row row = self.row(t, junction - 1)
        cdef int state = junction.detour
        memcpy(path.steps, parent.steps, t * sizeof(Junction))
        path.steps[t].state = state
        path.steps[t].since = since_of(t, junction - 1, state)
        path.first_open = t + 1
        path.loss = parent.loss + junction.loss
        path.log_prob = parent.log_prob - junction.log_prob + (row.logs[state] + row.log_density[state])
        self.try_next(row, junction)
        path.log_prob += self.finish(path.steps, t + 1, best)
        return path

    cdef tuple ranked(self, Py_ssize_t count):
        """For a sequence that is possible: up to `count` paths as the rows of an array, and their log-probabilities."""
        cdef Path first = self.new_path()
        cdef Path best = self.new_path()  # a copy whose detours stay untried
        cdef Py_ssize_t rank
        first.log_prob = self.finish(first.steps, 0, NULL)
        memcpy(best.steps, first.steps, self.length * sizeof(Junction))
        cdef list paths = [first]
        cdef list queue = []
        queue_detour(queue, paths, 0, self.length)
        while queue and len(paths) < count:
            PyErr_CheckSignals()
            rank = heapq.heappop(queue)[1]
            paths.append(self.branch(paths[rank], best.steps))
            queue_detour(queue, paths, rank, self.length)
            queue_detour(queue, paths, len(paths) - 1, self.length)
        return arrays_of(paths, self.length)


cdef int queue_detour(list queue, list paths, Py_ssize_t rank, Py_ssize_t length) except -1:
    """Add the best open detour of a path, if it has any."""
    cdef Path path = paths[rank]
    cdef double least = INFINITY
    cdef Py_ssize_t t
    for t in range(path.first_open, length):
        if path.steps[t].loss < least:
            least = path.steps[t].loss
            path.best_open = t
    if least < INFINITY:
        heapq.heappush(queue, (path.loss + least, rank))
    return 0


cdef tuple arrays_of(list paths, Py_ssize_t length):
    states = np.empty((len(paths), length), np.int32)
    log_probs = np.empty(len(paths))
    cdef int32_t[:, ::1] rows = states
    cdef double[::1] totals = log_probs
    cdef Py_ssize_t rank, t
    cdef Path path
    for rank, path in enumerate(paths):
        # Paths that tie may differ in their last digits, which must not undo the order.
        totals[rank] = min(path.log_prob, totals[rank - 1]) if rank else path.log_prob
        for t in range(length):
            rows[rank, t] = path.steps[t].state
    return states, log_probs


cdef tuple no_paths(Py_ssize_t length):
    """For a sequence that is impossible. An empty one has its one empty path."""
    return np.empty((int(length == 0), length), np.int32), np.zeros(int(length == 0))


cdef int check_size(Py_ssize_t count, Py_ssize_t length, Py_ssize_t n_states) except -1:
    if max(min(<double>count, (<double>n_states) ** length), <double>n_states) * length > MOST_ENTRIES:
        raise ValueError(f"the {count:,} best paths of {length:,} steps and {n_states:,} states are too many: the "
                         f"steps times the paths, and times the states, must be at most {<Py_ssize_t>MOST_ENTRIES:,}")
    return 0
