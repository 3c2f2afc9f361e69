"""A chain in continuous time, seen at uneven times: the matrix over a gap d is Q = exp(A d), for a generator A.

It is found by uniformisation, which has no negative terms and so keeps tiny probabilities. With the largest outflow L
and P = I + A / L, the gap is halved until x = L d is at most one, and the series is then squared as many times:

    exp(A d) = the sum over k of exp(-x) x^k / k! P^k

The slopes go back the same way. Their statistics are d log L / d P^k, from which G = d log L / d A follows. The
expected time in state i is G[i, i], and the expected number of jumps from i to j is A[i, j] G[i, j].
"""

from libc.math cimport sqrt

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.estimable cimport DESIGN, RATE, Estimable, Kind
from hmmcore.base.layout cimport Layout
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport (
    LANES,
    exponent_of,
    if_less,
    lane,
    max_lanes,
    power_of_two,
    splat,
    sum_lanes,
    vd,
    vexp,
    vfma,
    vmax,
    vmin,
)
from hmmcore.base.triangles cimport PITCH
from hmmcore.base.wide cimport WideRow
from hmmcore.transitions.driven cimport DrivenTransition, Page, entry_at
from hmmcore.transitions.products cimport joint_share
from hmmcore.transitions.views cimport Term, TransitionBlock


cdef enum:
    SPARE_TERMS = 18  # of the series, after the first in which the farthest state can be reached

cdef double LONGEST_GAP = 2.0 ** 60  # times 1 / L


cdef inline void multiply(int n, const vd* left, bint transposes_left, const vd* right, bint transposes_right,
                          vd* out) noexcept nogil:
    """Add the product of two matrices, either of them transposed, to `out`."""
    cdef vd total
    cdef int i, j, m
    for i in range(n):
        for j in range(n):
            total = out[i * n + j]
            for m in range(n):
                total = vfma(left[m * n + i if transposes_left else i * n + m],
                             right[j * n + m if transposes_right else m * n + j], total)
            out[i * n + j] = total


cdef inline void clear(int size, vd* vectors) noexcept nogil:
    cdef int entry
    for entry in range(size):
        vectors[entry] = splat(0)


cdef class Generator(Estimable):
    """Generator(table). Row j of column i is the rate from i to j, with zero for j = i.

    A last row, of design, is the mean time in each state from one observation to the next, or zero if it is unknown.
    The statistics are N rows for each power of P, and then the steps out of each state.
    """

    cdef int n_terms
    cdef double largest_outflow
    cdef Buffer powers  # [entry of the matrix][k]

    def __init__(self, table):
        n = table.shape[1]
        if len(table) != n + 1:
            raise ValueError("the table must have a row for each state, and one more")
        self.n_terms = n + SPARE_TERMS
        self.hold(table, self.n_terms * n + 1)
        self.powers = zeros(n * n * self.n_terms)
        self.refresh()

    cdef inline double rate(self, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        return self.parameters.data[target * self.width + source]

    cdef inline double outflow(self, Py_ssize_t source) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t target
        for target in range(self.n_states):
            total += self.rate(source, target)
        return total

    cdef inline double* power(self, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        return self.powers.data + (source * self.n_states + target) * self.n_terms

    cdef void refresh(self) noexcept nogil:
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t i, j, m, k
        self.largest_outflow = 1e-300
        for i in range(n):
            self.largest_outflow = max(self.largest_outflow, self.outflow(i))
        for i in range(n):
            for j in range(n):
                self.power(i, j)[0] = i == j
                self.power(i, j)[1] = self.rate(i, j) / self.largest_outflow
            self.power(i, i)[1] = (self.largest_outflow - self.outflow(i)) / self.largest_outflow
        for k in range(2, self.n_terms):
            for i in range(n):
                for j in range(n):
                    self.power(i, j)[k] = 0
                    for m in range(n):
                        self.power(i, j)[k] += self.power(i, m)[k - 1] * self.power(m, j)[1]

    cdef void gather_powers(self, const vd* by_power, vd* spare, vd* out) noexcept nogil:
        """G, from d log L / d P^k for each k in turn, by Horner's rule on both sides. `spare` holds four matrices."""
        cdef int n = self.n_states
        cdef int size = n * n
        cdef vd* step = spare
        cdef vd* tail = spare + size  # the sum over b of (d log L / d P^(k + b)) (P^b)^T
        cdef vd* longer_tail = spare + 2 * size
        cdef vd* total = spare + 3 * size
        cdef int k, entry
        for entry in range(size):
            step[entry] = splat(self.powers.data[entry * self.n_terms + 1])
        clear(size, tail)
        clear(size, out)
        for k in reversed(range(1, self.n_terms)):
            for entry in range(size):
                longer_tail[entry] = by_power[k * size + entry]
            multiply(n, tail, False, step, True, longer_tail)
            for entry in range(size):
                tail[entry] = total[entry] = longer_tail[entry]
            multiply(n, step, True, out, False, total)
            for entry in range(size):
                out[entry] = total[entry]
        for entry in range(size):
            out[entry] = out[entry] * (1 / self.largest_outflow)

    cdef const vd* slopes_from(self, const double* statistics, Scratch* scratch) noexcept nogil:
        """G, in every lane. The caller must release the scratch."""
        cdef Py_ssize_t n = self.n_states
        cdef vd* by_power = claim(scratch, (self.n_terms + 5) * n * n)
        cdef vd* out = by_power + self.n_terms * n * n
        cdef Py_ssize_t row, j
        for row in range(self.n_terms * n):
            for j in range(n):
                by_power[row * n + j] = splat(statistics[row * self.width + j])
        self.gather_powers(by_power, out + n * n, out)
        return out

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        cdef Scratch scratch
        cdef const vd* slopes = self.slopes_from(statistics, &scratch)
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t i, j
        for i in range(n):
            for j in range(n):
                if self.rate(i, j) > 0:
                    out[j * self.width + i] = lane(slopes[i * n + j] - slopes[i * n + i], 0)
        release(&scratch)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        cdef Scratch scratch
        cdef const vd* slopes = self.slopes_from(statistics, &scratch)
        cdef Py_ssize_t n = self.n_states
        cdef const double* n_steps = statistics + self.n_terms * n * self.width
        cdef double held, time
        cdef Py_ssize_t i, j
        for i in range(n):
            held = prior_count[i] * self.n_trials(0, i)
            time = lane(slopes[i * n + i], 0) + held
            for j in range(n):
                out[j * self.width + i] = self.rate(i, j) * ((lane(slopes[i * n + j], 0) + held) / time)
            out[n * self.width + i] = time / (n_steps[i] + prior_count[i]) if n_steps[i] > 1e-6 else self.n_trials(0, i)
        release(&scratch)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return RATE if row < self.n_states else DESIGN

    cdef double n_trials(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        cdef double time = self.parameters.data[self.n_states * self.width + state]
        return time if time > 0 else 1 / self.largest_outflow

    cdef void measure(self, double* out) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(self.n_states):
            for j in range(self.n_states):
                out[j * self.width + i] = sqrt(self.rate(i, j)) / sqrt(self.n_trials(j, i))


cdef class RatesTransition(DrivenTransition):
    """RatesTransition(mean_matrix, initial, generator). Its inputs are a step's time, and that of the step before."""

    cdef Generator generator

    def __init__(self, mean_matrix, initial, Generator generator not None):
        self.generator = generator
        self.adopt(mean_matrix, initial, generator, 2)

    cdef double cost(self, Layout layout) noexcept nogil:
        cdef double entry = 3 * (self.generator.n_terms + self.n_states)
        return self.n_states * self.n_states * (entry if layout.by_lane else 3 + entry / LANES)

    cdef Py_ssize_t n_spare(self, Py_ssize_t pitch) noexcept nogil:
        """Four matrices, and the series' weights for each slot."""
        return 4 * self.n_states * self.n_states + self.generator.n_terms * pitch

    cdef inline vd scaled_gap(self, const Page* page, int slot) noexcept nogil:
        """L d. Any gap has the same stationary law."""
        if page.opens:
            return splat(1)
        cdef vd gap = (page.inputs[slot] - page.inputs[PITCH + slot]) * self.generator.largest_outflow
        return vmin(vmax(gap, splat(0)), splat(LONGEST_GAP))

    cdef void exponentiate(self, vd gap, vd* weights, vd* matrix, vd* gradient, vd* spare) noexcept nogil:
        """The matrix over a scaled gap, and the weights of its series. `spare` holds one matrix.

        Unless it is NULL, `gradient` goes from d log L / d matrix to d log L / d series, and the matrix is spoilt. The
        squarings' adjoints commute, so they can be taken in the squarings' own order.
        """
        cdef int n = self.n_states
        cdef int n_terms = self.generator.n_terms
        cdef vd halvings = if_less(splat(1), gap, exponent_of(gap) + 1.0, splat(0))
        cdef int most_halvings = <int>lane(max_lanes(halvings), 0)
        cdef vd x = gap * power_of_two(-halvings)
        cdef const double* powers
        cdef vd total
        cdef int k, entry, level
        weights[0] = vexp(-x)
        for k in range(1, n_terms):
            weights[k] = weights[k - 1] * (x * (1.0 / k))
        if gradient != NULL and most_halvings == 0:
            return
        for entry in range(n * n):
            powers = self.generator.powers.data + entry * n_terms
            total = splat(0)
            for k in range(n_terms):
                total = vfma(weights[k], splat(powers[k]), total)
            matrix[entry] = total
        for level in range(most_halvings):
            if gradient != NULL:
                clear(n * n, spare)
                multiply(n, matrix, True, gradient, False, spare)
                multiply(n, gradient, False, matrix, True, spare)
                for entry in range(n * n):
                    gradient[entry] = if_less(splat(level), halvings, spare[entry], gradient[entry])
            square(n, matrix, splat(level), halvings, spare)

    cdef void fill_page(self, const Page* page) noexcept nogil:
        cdef int size = self.n_states * self.n_states
        cdef int slot, entry
        for slot in range(page.n_slots):
            self.exponentiate(self.scaled_gap(page, slot), page.spare + 4 * size, page.spare, NULL, page.spare + size)
            for entry in range(size):
                page.matrices[entry * page.pitch + slot] = page.spare[entry]

    cdef void add_page(self, const Page* page, double* statistics) noexcept nogil:
        cdef int n = self.n_states
        cdef int size = n * n
        cdef int n_terms = self.generator.n_terms
        cdef vd* gradient = page.spare + size
        cdef vd* weights = page.spare + 4 * size
        cdef vd total
        cdef int slot, entry, k
        if not page.opens:
            for entry in range(size):
                total = splat(0)
                for slot in range(entry * page.pitch, entry * page.pitch + page.n_slots):
                    total = vfma(page.gradients[slot], page.matrices[slot], total)
                statistics[n_terms * n * self.width + entry // n] += lane(sum_lanes(total), 0)
        for slot in range(page.n_slots):
            for entry in range(size):
                gradient[entry] = page.gradients[entry * page.pitch + slot]
            self.exponentiate(self.scaled_gap(page, slot), weights + slot * n_terms, page.spare, gradient,
                              gradient + size)
            for entry in range(size):
                page.gradients[entry * page.pitch + slot] = gradient[entry]
        for entry in range(size):
            for k in range(1, n_terms):
                total = splat(0)
                for slot in range(page.n_slots):
                    total = vfma(weights[slot * n_terms + k], page.gradients[entry * page.pitch + slot], total)
                statistics[(k * n + entry // n) * self.width + entry % n] += lane(sum_lanes(total), 0)

    cdef void add_slopes(self, const TransitionBlock* block, int t, const Term* terms, Py_ssize_t n_terms,
                         WideRow filtered, WideRow inverse, double* log_slopes) noexcept nogil:
        """Each lane finds G for one next state."""
        cdef const Page* page = self.page_at(block, t // LANES)
        cdef int n = self.n_states
        cdef int size = n * n
        cdef vd gap = splat(lane(self.scaled_gap(page, t // LANES - page.first), t % LANES))
        cdef vd* weights = page.spare + 4 * size
        cdef Scratch scratch
        cdef vd* gradient = claim(&scratch, (self.generator.n_terms + 1) * size)
        cdef vd* by_power = gradient + size
        cdef vd slopes
        cdef int chunk, first, i, m, k, entry
        cdef Term term
        for chunk in range(block.layout.n_vectors):
            first = chunk * LANES
            clear(size, gradient)
            for i in range(n):
                for m in range(first, min(first + LANES, n)):
                    if entry_at(page, page.matrices, (i * n + m) * page.pitch, t) > 0:
                        (<double*>(gradient + i * n + m))[m - first] = joint_share(filtered, inverse, i, m)
            self.exponentiate(gap, weights, page.spare, gradient, page.spare + size)
            for k in range(self.generator.n_terms):
                for entry in range(size):
                    by_power[k * size + entry] = weights[k] * gradient[entry]
            self.generator.gather_powers(by_power, page.spare, gradient)
            for term in terms[:n_terms]:
                if n <= term.row < 2 * n:
                    slopes = gradient[term.state * n + term.row - n] - gradient[term.state * n + term.state]
                    for m in range(first, min(first + LANES, n)):
                        log_slopes[term.target + (m - term.state) * LANES] += term.coefficient * lane(slopes, m - first)
        release(&scratch)


cdef inline void square(int n, vd* matrix, vd level, vd halvings, vd* spare) noexcept nogil:
    """In the lanes that have more `halvings` than `level`. Each row is normalised, or its rounding would double."""
    cdef vd total
    cdef int i, j
    clear(n * n, spare)
    multiply(n, matrix, False, matrix, False, spare)
    for i in range(n):
        total = splat(0)
        for j in range(n):
            total += spare[i * n + j]
        total = splat(1) / total
        for j in range(n):
            matrix[i * n + j] = if_less(level, halvings, spare[i * n + j] * total, matrix[i * n + j])
