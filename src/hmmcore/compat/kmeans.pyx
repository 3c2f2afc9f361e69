"""k-means++ and Lloyd's iteration, for several restarts side by side.

These make the choices that scikit-learn makes from the same random draws. Its rounding depends on BLAS, so a choice
that is too close to call is reported instead of made.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from hmmcore.base.arrays cimport Buffer, borrow, give_back, zeros
from hmmcore.base.simd cimport (
    LANES,
    all_less,
    first_lane,
    if_less,
    lane,
    lanes_less,
    splat,
    sum_lanes,
    vabs,
    vd,
    vfma,
    vmax,
    vmin,
)
from hmmcore.base.threads cimport Tasks


cdef enum:
    TILE = 4  # vectors that share each load of a centre
    SPAN = TILE * LANES

MARGIN = 2.0 ** -40  # relative to the squared norms; closer distances are a tie
cdef double CLOSE = MARGIN


cdef inline uint64_t scrambled(uint64_t index) noexcept nogil:
    index = (index + 1) * <uint64_t>0x9e3779b97f4a7c15ULL
    return (index ^ index >> 32) * index


@cython.final
cdef class Points:
    """Points(points, origin), of shapes (T, D) and (D,). Everything else is relative to the origin."""

    cdef readonly double spread  # the sum of the squared norms
    cdef Py_ssize_t count, n_columns, n_tiles
    cdef Buffer storage  # for each tile, D rows of coordinates and then one of squared norms

    def __init__(self, const double[:, ::1] points not None, const double[::1] origin not None):
        self.count = points.shape[0]
        self.n_columns = points.shape[1]
        if self.count == 0 or origin.shape[0] != self.n_columns:
            raise ValueError("there are no points, or the origin does not match them")
        self.n_tiles = (self.count + SPAN - 1) // SPAN
        self.storage = zeros(self.n_tiles * (self.n_columns + 1) * SPAN)
        cdef Py_ssize_t i, column
        cdef double* point
        cdef double norm, x
        cdef double spread = 0
        for i in range(self.n_tiles * SPAN):  # the padding repeats the last point
            point = self.point(i)
            norm = 0
            for column in range(self.n_columns):
                x = points[min(i, self.count - 1), column] - origin[column]
                point[column * SPAN] = x
                norm += x * x
            point[self.n_columns * SPAN] = norm
            spread += norm if i < self.count else 0
        self.spread = spread

    cdef inline double* point(self, Py_ssize_t index) noexcept nogil:
        """Its coordinates are SPAN apart."""
        return self.storage.data + <size_t>index // SPAN * (self.n_columns + 1) * SPAN + <size_t>index % SPAN

    cdef inline void distances(self, Py_ssize_t tile, const double* centre, Py_ssize_t stride, double norm,
                               vd* out) noexcept nogil:
        """The squared distance from each point of a tile to a centre whose squared norm is `norm`."""
        cdef const vd* rows = <const vd*>self.point(tile * SPAN)
        cdef Py_ssize_t column
        cdef int k
        for k in range(TILE):
            out[k] = rows[self.n_columns * TILE + k] + norm
        for column in range(self.n_columns):
            for k in range(TILE):
                out[k] = vfma(rows[column * TILE + k], splat(-2 * centre[column * stride]), out[k])

    cdef inline vd shortened(self, Py_ssize_t tile, Py_ssize_t seed, const vd* nearest, vd* out) noexcept nogil:
        """A tile's squared distances to the nearest seed, once the point `seed` is one too. Returns their sums."""
        cdef const double* centre = self.point(seed)
        cdef vd distances[TILE]
        cdef vd total = splat(0)
        cdef int k
        self.distances(tile, centre, SPAN, centre[self.n_columns * SPAN], distances)
        for k in range(TILE):
            out[k] = vmin(vmax(distances[k], splat(0)), nearest[k])
            total += out[k]
        return total

    cdef bint coincide(self, Py_ssize_t first, Py_ssize_t second) noexcept nogil:
        cdef Py_ssize_t column
        for column in range(self.n_columns):
            if self.point(first)[column * SPAN] != self.point(second)[column * SPAN]:
                return False
        return True

    cdef inline bint classify(self, Py_ssize_t tile, const double* centres, const double* norms, Py_ssize_t n_centres,
                              vd* labels, vd* nearest) noexcept nogil:
        """The nearest centre to each point of a tile. False if there is a tie."""
        cdef vd distances[TILE]
        cdef vd second[TILE]
        cdef vd lead = splat(INFINITY)
        cdef Py_ssize_t centre
        cdef int k
        for k in range(TILE):
            labels[k] = splat(0)
            nearest[k] = splat(INFINITY)
            second[k] = splat(INFINITY)
        for centre in range(n_centres):
            self.distances(tile, centres + centre * self.n_columns, 1, norms[centre], distances)
            for k in range(TILE):
                labels[k] = if_less(distances[k], nearest[k], splat(centre), labels[k])
                second[k] = vmin(vmax(distances[k], nearest[k]), second[k])
                nearest[k] = vmin(distances[k], nearest[k])
        for k in range(TILE):
            # Either centre's squared norm is at most twice the point's plus twice the squared distance.
            distances[k] = (<const vd*>self.point(tile * SPAN))[self.n_columns * TILE + k] + nearest[k]
            lead = vmin(vfma(distances[k], splat(-CLOSE), second[k] - nearest[k]), lead)
        return all_less(splat(0), lead)

    def labels(self, const double[:, ::1] centres not None):
        """(T,): the nearest of the centres to each point."""
        if centres.shape[0] == 0 or centres.shape[1] != self.n_columns:
            raise ValueError("the centres do not match the points")
        cdef const double[::1] norms = np.square(centres).sum(axis=1)
        result = np.empty(self.n_tiles * SPAN, np.int32)
        cdef int32_t[::1] out = result
        cdef vd labels[TILE]
        cdef vd nearest[TILE]
        cdef Py_ssize_t tile, i
        for tile in range(self.n_tiles):
            self.classify(tile, &centres[0, 0], &norms[0], centres.shape[0], labels, nearest)
            for i in range(SPAN):
                out[tile * SPAN + i] = <int32_t>lane(labels[i // LANES], i % LANES)
        return result[:self.count]


cdef class Restarts(Tasks):
    cdef Points points
    cdef Py_ssize_t scratch_size
    cdef Buffer scratch

    cdef int reserve(self, int n_workers) except -1:
        self.scratch_size += SPAN - self.scratch_size % SPAN
        self.scratch = borrow(n_workers * self.scratch_size)
        return 0

    cdef double pass_cost(self, Py_ssize_t n_centres) noexcept nogil:
        return self.points.n_tiles * n_centres * (self.points.n_columns + 4.0)


cdef class Seeding(Restarts):
    cdef int64_t[:, ::1] seeds
    cdef const double[:, :, ::1] draws

    cdef Py_ssize_t locate(self, const double* nearest, const double* totals, double target) noexcept nogil:
        """The first point at which the running sum of `nearest` reaches the target."""
        cdef Py_ssize_t i = 0
        while i < self.points.n_tiles - 1 and totals[i] < target:
            i += 1
        target -= totals[i - 1] if i > 0 else 0
        i *= SPAN
        while i < self.points.count - 1 and nearest[i] < target:
            target -= nearest[i]
            i += 1
        return i

    cdef double potential(self, const vd* nearest, Py_ssize_t candidate) noexcept nogil:
        cdef vd unused[TILE]
        cdef vd total = splat(0)
        cdef Py_ssize_t tile
        for tile in range(self.points.n_tiles):
            total += self.points.shortened(tile, candidate, nearest + tile * TILE, unused)
        return lane(sum_lanes(total), 0)

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t i, index, candidate
        cdef Py_ssize_t n_tiles = self.points.n_tiles
        cdef double* nearest = self.scratch.data + worker * self.scratch_size
        cdef double* totals = nearest + n_tiles * SPAN
        cdef int64_t* seeds = &self.seeds[task, 0]
        cdef double total, potential, best
        cdef vd* row
        for i in range(n_tiles * SPAN):
            nearest[i] = INFINITY if i < self.points.count else 0
        for index in range(self.draws.shape[1]):
            total = 0
            best = INFINITY
            for i in range(n_tiles):
                row = <vd*>nearest + i * TILE
                total += lane(sum_lanes(self.points.shortened(i, seeds[index], row, row)), 0)
                totals[i] = total
            # What is left of the spread must stand well clear of the rounding in it.
            if not total > 1e-6 * self.points.spread or self.interrupted(worker, self.pass_cost(self.draws.shape[2])):
                seeds[0] = -1
                return
            for i in range(self.draws.shape[2]):
                candidate = self.locate(nearest, totals, self.draws[task, index, i] * total)
                potential = self.potential(<vd*>nearest, candidate)
                if i > 0 and fabs(potential - best) <= CLOSE * (self.points.spread + best):
                    if not self.points.coincide(candidate, seeds[index + 1]):
                        seeds[0] = -1
                        return
                elif potential < best:
                    best = potential
                    seeds[index + 1] = candidate


cdef class Lloyd(Restarts):
    """Few points change their cluster after the first step, so the sums are corrected rather than made afresh."""

    cdef double[:, :, ::1] centres
    cdef const int64_t[::1] n_steps
    cdef double tolerance
    cdef double[::1] inertias
    cdef uint64_t[:, ::1] fingerprints

    cdef inline void transfer(self, Py_ssize_t index, Py_ssize_t cluster, int sign, double* sums,
                              uint64_t* fingerprints) noexcept nogil:
        cdef Py_ssize_t column
        cdef Py_ssize_t n_columns = self.points.n_columns
        cdef const double* point = self.points.point(index)
        sums += cluster * (n_columns + 1)
        for column in range(n_columns):
            sums[column] += sign * point[column * SPAN]
        sums[n_columns] += sign
        fingerprints[cluster] += <uint64_t>sign * scrambled(index)

    cdef double assign(self, Py_ssize_t task, double* assigned, double* sums, double* norms) noexcept nogil:
        """Move each point to its nearest centre. Returns the inertia, or NaN after a tie."""
        cdef Py_ssize_t tile, i
        cdef Py_ssize_t n_centres = self.centres.shape[1]
        cdef Py_ssize_t count = self.points.count
        cdef uint64_t* fingerprints = &self.fingerprints[task, 0]
        cdef vd labels[TILE]
        cdef vd nearest[TILE]
        cdef double fresh[SPAN]
        cdef vd total = splat(0)
        cdef unsigned moved
        cdef int k
        nearest[TILE - 1] = total
        for tile in range(self.points.n_tiles):
            if not self.points.classify(tile, &self.centres[task, 0, 0], norms, n_centres, labels, nearest):
                return NAN
            moved = 0
            for k in range(TILE):
                (<vd*>&fresh[0])[k] = labels[k]
                moved |= lanes_less(splat(0), vabs(labels[k] - (<vd*>assigned)[tile * TILE + k])) << k * LANES
                total += nearest[k]
            while moved:
                k = first_lane(moved)
                moved &= moved - 1
                i = tile * SPAN + k
                if i < count:
                    if assigned[i] >= 0:
                        self.transfer(i, <Py_ssize_t>assigned[i], -1, sums, fingerprints)
                    self.transfer(i, <Py_ssize_t>fresh[k], 1, sums, fingerprints)
                assigned[i] = fresh[k]
        return lane(sum_lanes(total), 0) - (self.points.n_tiles * SPAN - count) * lane(nearest[TILE - 1], LANES - 1)

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t step, i, column
        cdef Py_ssize_t n_centres = self.centres.shape[1]
        cdef Py_ssize_t n_columns = self.points.n_columns
        cdef double* assigned = self.scratch.data + worker * self.scratch_size
        cdef double* norms = assigned + self.points.n_tiles * SPAN
        cdef double* sums = norms + n_centres
        cdef double* centre
        cdef double size, mean
        cdef double shift = INFINITY
        for i in range(self.points.n_tiles * SPAN):
            assigned[i] = -1
        memset(sums, 0, n_centres * (n_columns + 1) * sizeof(double))
        for step in range(self.n_steps[task] + 1):
            for i in range(n_centres):
                centre = &self.centres[task, i, 0]
                norms[i] = 0
                for column in range(n_columns):
                    norms[i] += centre[column] * centre[column]
            self.inertias[task] = self.assign(task, assigned, sums, norms)
            for i in range(n_centres):
                if sums[i * (n_columns + 1) + n_columns] == 0:
                    self.inertias[task] = NAN
            if (shift <= self.tolerance or step == self.n_steps[task] or not self.inertias[task] < INFINITY
                    or self.interrupted(worker, self.pass_cost(n_centres))):
                return
            shift = 0
            for i in range(n_centres):
                centre = &self.centres[task, i, 0]
                size = sums[i * (n_columns + 1) + n_columns]
                for column in range(n_columns):
                    mean = sums[i * (n_columns + 1) + column] / size
                    shift += (mean - centre[column]) * (mean - centre[column])
                    centre[column] = mean
            if shift == 0:
                return


def choose_seeds(Points points not None, first, const double[:, :, ::1] draws not None, int workers):
    """(R, K): the points at which each restart begins, after its `first`. A row that starts with -1 met a tie.

    `draws`, of shape (R, K - 1, trials), are uniform. Each picks a candidate in proportion to its squared distance
    from the seeds so far, and the candidate that leaves the least sum of those is kept.
    """
    seeds = np.zeros((draws.shape[0], draws.shape[1] + 1), np.int64)
    seeds[:, 0] = first
    if seeds.min() < 0 or seeds.max() >= points.count:
        raise ValueError("a first seed is not one of the points")
    cdef Seeding job = Seeding.__new__(Seeding)
    job.points = points
    job.seeds = seeds
    job.draws = draws
    job.scratch_size = points.n_tiles * (SPAN + 1)
    job.run(len(seeds), job.pass_cost(seeds.size * (draws.shape[2] + 1)), workers)
    give_back(job.scratch)
    return seeds


def refine(Points points not None, double[:, :, ::1] centres not None, const int64_t[::1] n_steps not None,
           double tolerance, int workers):
    """Move the (R, K, D) centres, at most `n_steps` times each, until the sum of their squared shifts is tolerable.

    Returns each restart's inertia, which is NaN after a tie or an empty cluster, and a hash of each cluster's members.
    """
    cdef Py_ssize_t n_restarts = centres.shape[0]
    cdef Py_ssize_t n_centres = centres.shape[1]
    if n_centres == 0 or centres.shape[2] != points.n_columns or n_steps.shape[0] != n_restarts:
        raise ValueError("the centres do not match the points or the numbers of steps")
    inertias = np.full(n_restarts, np.nan)
    fingerprints = np.zeros((n_restarts, n_centres), np.uint64)
    cdef Lloyd job = Lloyd.__new__(Lloyd)
    job.points = points
    job.centres = centres
    job.n_steps = n_steps
    job.tolerance = tolerance
    job.inertias = inertias
    job.fingerprints = fingerprints
    job.scratch_size = points.n_tiles * SPAN + n_centres * (points.n_columns + 2)
    job.run(n_restarts, job.pass_cost(10 * n_restarts * n_centres), workers)
    give_back(job.scratch)
    return inertias, fingerprints
