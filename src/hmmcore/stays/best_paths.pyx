"""The best paths of a semi-Markov chain, in order.

A stay that has lasted a steps goes on or ends by its *hazards*. With V[a] the best score of the future at step t:

    V[a] = max(leave[a] + X[t], keep[a] + e[t] + V'[a + 1])        X[t] = max over k of (jump to k + e[t, k] + V'[k, 1])

Only X, the first age and the last, where the law is geometric, are kept for each step. The others are worked out again
along each stay that a path takes. In equilibrium, the first stay has hazards of its own, since its age is unknown.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp, log

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LANES, LOWEST, splat, vd, vmax
from hmmcore.base.tables cimport GRID_ROUNDER
from hmmcore.ranking cimport Junction, Ranking, Row, check_size, no_paths
from hmmcore.stays.laws cimport Stay, StayLaws
from hmmcore.stays.numbers cimport entry_of, log_of
from hmmcore.stays.scores cimport rounded


cdef enum:
    # The tables of hazards, as scores. Each has its logarithms LOGS places on, and the first stay's FIRST places on.
    KEEP = 0
    LEAVE = 1
    LOGS = 2
    FIRST = 4
    # What is kept for each step and state.
    EMITTED = 0
    BEGUN = 1  # the best score if a stay begins at this step
    ENDED = 2  # if one has just ended
    OLDEST = 3  # if one of the last age is under way

cdef double FAR_BETTER = 2.0 ** 24  # in log-density


cdef class StayRanking(Ranking):
    cdef Py_ssize_t n_ages  # of which the last stands for all beyond it. Entry a of a table is for age a + 1.
    cdef double[:, :, ::1] hazards  # state, table, age
    cdef double[:, :, ::1] kept  # step, which, state
    cdef const double[:, ::1] jumps, log_jumps  # with a last row for the first state
    cdef const double[:, ::1] log_densities
    cdef double[:, ::1] spelt  # one Row's moves, future and logs
    cdef double[::1] along  # V at each age of one stay
    cdef Py_ssize_t along_since, along_state

    cdef void tabulate(self, const Stay* stay, bint is_stationary, double[:, ::1] hazards) noexcept:
        cdef Py_ssize_t a, d, table
        cdef double keep, leave, survival, log_rest
        cdef double later_survival = log_of(entry_of(stay.survivals, stay.n_cells - stay.minimum))
        cdef double rest = 1 / stay.leaving  # the mean number of steps that are left, with the last one
        cdef double later_log_rest = log(rest)
        for a in reversed(range(max(stay.n_cells, self.n_ages))):
            d = a + 1 - stay.minimum
            keep, leave = 0, -INFINITY
            if a + 1 >= stay.n_cells:
                keep, leave = stay.log_ratio, log(stay.leaving)
            elif d >= 0:
                survival = log_of(entry_of(stay.survivals, d))
                keep, leave = -INFINITY, -INFINITY
                if survival > -INFINITY:
                    keep, leave = later_survival - survival, stay.logs[d] - survival
                later_survival = survival
            if a < self.n_ages:
                hazards[LOGS + KEEP, a] = hazards[FIRST + LOGS + KEEP, a] = keep
                hazards[LOGS + LEAVE, a] = hazards[FIRST + LOGS + LEAVE, a] = leave
            if is_stationary and stay.leaving > 0 and a + 1 < stay.n_cells:
                rest = 1 + exp(keep) * rest
                log_rest = log(rest)
                if a < self.n_ages:
                    hazards[FIRST + LOGS + KEEP, a] = keep + (later_log_rest - log_rest)
                    hazards[FIRST + LOGS + LEAVE, a] = -log_rest
                later_log_rest = log_rest
        for table in (KEEP, LEAVE, FIRST + KEEP, FIRST + LEAVE):
            for a in range(self.n_ages):
                hazards[table, a] = rounded(hazards[LOGS + table, a])

    cdef bint level_densities(self, const int[::1] rough_path) noexcept:
        """Measure each step's from its best. False if one is invalid.

        Given a rough best path, rule out each state that fits far better than its own, since it found no way there.
        """
        cdef Py_ssize_t t, j
        cdef const double* logs
        cdef double top, ceiling
        cdef bint is_valid = True
        for t in range(self.length):
            logs = &self.log_densities[t, 0]
            ceiling = INFINITY if rough_path is None else logs[rough_path[t]] + FAR_BETTER
            top = LOWEST
            for j in range(self.n_states):
                top = max(top, logs[j]) if logs[j] <= ceiling else top
                is_valid &= logs[j] < INFINITY
            for j in range(self.n_states):
                self.kept[t, EMITTED, j] = rounded(logs[j]) - rounded(top) if logs[j] <= ceiling else -INFINITY
        return is_valid

    cdef double first_pass(self) except? 1:
        """Returns the best score."""
        cdef Py_ssize_t t, j, k
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t last = self.n_ages - 1
        cdef Py_ssize_t pitch = padded(self.n_ages) + LANES
        cdef Buffer futures = zeros(n * pitch)
        cdef const vd* keep
        cdef const vd* leave
        cdef double* ages
        cdef double best
        cdef vd ended, emitted
        for t in reversed(range(self.length)):
            if t % 1024 == 0:
                PyErr_CheckSignals()
            for j in range(n):
                self.kept[t, BEGUN, j] = self.kept[t, EMITTED, j] + futures.data[j * pitch]
            for j in range(n):
                best = -INFINITY
                for k in range(n):
                    best = max(best, self.jumps[j, k] + self.kept[t, BEGUN, k])
                self.kept[t, ENDED, j] = best
                ages = futures.data + j * pitch
                ages[last + 1] = ages[last]
                keep = <const vd*>&self.hazards[j, KEEP, 0]
                leave = <const vd*>&self.hazards[j, LEAVE, 0]
                ended = splat(best)
                emitted = splat(self.kept[t, EMITTED, j])
                # No stay is older than the sequence.
                for k in range(padded(min(self.n_ages, t)) // LANES):
                    (<vd*>ages)[k] = vmax(leave[k] + ended, keep[k] + (emitted + (<vd*>(ages + 1))[k]))
                self.kept[t, OLDEST, j] = ages[last]
        self.along_state = -1
        cdef Row first = self.row(0, NULL)
        return max([first.moves[j] + first.future[j] for j in range(n)])

    cdef double future_of(self, Py_ssize_t state, Py_ssize_t since, Py_ssize_t t) noexcept:
        """V at step t, of the stay that began at `since`."""
        cdef Py_ssize_t a, time
        cdef Py_ssize_t table = FIRST if since == 0 else 0
        cdef Py_ssize_t last = min(self.n_ages, self.length - since) - 1
        if t == self.length:
            return 0
        if t - since >= self.n_ages:
            return self.kept[t, OLDEST, state]
        if state != self.along_state or since != self.along_since:
            self.along_state, self.along_since = state, since
            time = since + last + 1
            self.along[last] = self.kept[time, OLDEST, state] if time < self.length else 0
            for a in reversed(range(last)):
                time = since + a + 1
                self.along[a] = max(
                    self.hazards[state, table + LEAVE, a] + self.kept[time, ENDED, state],
                    self.hazards[state, table + KEEP, a] + (self.kept[time, EMITTED, state] + self.along[a + 1]))
        return self.along[t - since - 1]

    cdef Row row(self, Py_ssize_t t, const Junction* before) noexcept:
        cdef double* moves = &self.spelt[0, 0]
        cdef double* future = &self.spelt[1, 0]
        cdef double* logs = &self.spelt[2, 0]
        cdef Py_ssize_t k, age, table
        cdef Py_ssize_t j = before.state if t > 0 else self.n_states
        if t == 0:
            for k in range(self.n_states):
                logs[k] = self.log_jumps[j, k]
                moves[k] = self.jumps[j, k]
                future[k] = self.kept[0, EMITTED, k] + self.future_of(k, 0, 1)
        else:
            age = min(t - before.since, self.n_ages) - 1
            table = FIRST if before.since == 0 else 0
            for k in range(self.n_states):
                logs[k] = self.hazards[j, table + LOGS + LEAVE, age] + self.log_jumps[j, k]
                moves[k] = self.hazards[j, table + LEAVE, age] + self.jumps[j, k]
                future[k] = self.kept[t, BEGUN, k]
            logs[j] = self.hazards[j, table + LOGS + KEEP, age]
            moves[j] = self.hazards[j, table + KEEP, age]
            future[j] = self.kept[t, EMITTED, j] + self.future_of(j, before.since, t + 1)
        return Row(moves, future, logs, &self.log_densities[t, 0])


def best_segmentations(StayLaws laws not None, matrix, initial, log_densities, Py_ssize_t count):
    """As hmmcore.best_paths, from (T, N) log-densities. The jumps are what `matrix` has off its diagonal."""
    cdef StayRanking ranking = StayRanking.__new__(StayRanking)
    cdef Py_ssize_t j
    cdef Py_ssize_t n = laws.n_states
    cdef Py_ssize_t length = len(log_densities)
    check_size(count, length, n)
    if length == 0:
        return no_paths(0)
    jumps = matrix * (1 - np.eye(n))
    leaving = jumps.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        log_jumps = np.log(np.vstack([jumps / np.where(leaving > 0, leaving, 1), initial]))
    ranking.log_jumps = log_jumps
    ranking.jumps = (log_jumps + GRID_ROUNDER) - GRID_ROUNDER
    ranking.n_states = n
    ranking.length = length
    ranking.heeds_stays = True
    ranking.log_densities = log_densities
    ranking.n_ages = min(max([laws.stays[j].n_cells for j in range(n)]), length)
    ranking.hazards = zeros(n * 2 * FIRST * padded(ranking.n_ages)).array.reshape(n, 2 * FIRST, -1)
    ranking.kept = np.empty((length, OLDEST + 1, n))
    ranking.spelt = np.empty((3, n))
    ranking.along = np.empty(ranking.n_ages)
    for j in range(n):
        ranking.tabulate(laws.stays + j, laws.is_stationary, ranking.hazards[j])
    cdef double best = ranking.first_pass() if ranking.level_densities(None) else -INFINITY
    if best == -INFINITY:
        return no_paths(length)
    if best < -FAR_BETTER:  # then the scores may have lost their digits
        ranking.level_densities(ranking.ranked(1)[0][0])
        ranking.first_pass()
    return ranking.ranked(count)
