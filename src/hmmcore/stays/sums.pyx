"""The filter of a semi-Markov chain.

A *cell* is the stay of one state that began at one step. It holds the weight with which that stay began, over the
state's *scale* at the time; the scale is the running product of the state's densities. So a step changes no cell. The
weight of an exit is the dot product of the cells with the chances, and the jumps make new cells of the exits. The last
cell that a state has room for takes in all older ones, since the law is geometric from there on. All numbers are wide.

Steps are taken a few at a time, as a *leap*. The cells from before it give their part of all its exits in one
convolution. The few stays that begin within it are followed with the states in the lanes.

The oldest cell is dropped once it is under 2^-70 of the younger ones, and the law's slack cannot make that up. So the
cost of a step follows the stays that the data leaves possible, and not the window.

A vector has each state's number of live cells and its scale's mantissa. Then come each state's live mantissas and
exponents.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memmove, memset

from hmmcore.base.layout cimport largest, padded
from hmmcore.base.simd cimport (
    LN2,
    LOWEST,
    TINY,
    exponent_of,
    if_less,
    lanes_less,
    mantissa_of,
    splat,
    times_power_of_two,
    vmax,
    vmin,
)
from hmmcore.base.wide cimport normalise, row_of, wide_exp
from hmmcore.engine.recursion cimport add_step
from hmmcore.stays.cells cimport convolve, dot, first_to_exit, flatten, mass_of
from hmmcore.stays.numbers cimport (
    as_rows,
    as_wides,
    entry_of,
    later,
    normal,
    over,
    plain,
    plus,
    set_entry,
    share_of,
    times,
    wide,
    zero,
)


cdef enum:
    HEAD = 2  # doubles of a vector, for each state
    LEAST_ROOM = 1024  # steps between moves of the cells
    SHORTEST_CONVOLUTION = 3

cdef double NEGLIGIBLE_BITS = 70
cdef double NEGLIGIBLE_BITS_AT_A_SEAM = 56
cdef double SEAM_TOLERANCE = 2.0 ** -43
cdef double LEAST_PLAIN_SUM = 2.0 ** -900  # what has underflowed is then negligible
# Under the likeliest state's. With 2^23 such steps, an exponent is still a whole number that a double holds.
cdef double LEAST_LOG_DENSITY = -3.7e8


cdef inline Py_ssize_t count_worth_keeping(Wides cells, Wides table, Py_ssize_t count, double least) noexcept nogil:
    """Without the oldest cells whose terms have an exponent under `least`, which some term must reach."""
    while cells.exponents[count - 1] + table.exponents[count - 1] < least:
        count -= 1
    return count


cdef inline void sum_earlier_cells(Window* window, const Stay* stay, Py_ssize_t n_steps, double* flat, Record* record,
                                   Wides out, Py_ssize_t pitch) noexcept nogil:
    """One state's part of each exit of a leap, but for the leap's own densities. It also prunes the cells."""
    cdef Py_ssize_t t
    cdef Py_ssize_t first = first_to_exit(stay, n_steps)
    cdef Py_ssize_t count = window.n_live - first
    cdef Wides cells = later(window.cells, first)
    cdef Wides chances = later(stay.chances, first + 1 - stay.minimum)
    cdef double sums[LEAP]
    cdef double top = LOWEST
    cdef Wide total
    record.n_live = window.n_live
    record.scale = window.scale
    record.is_plain = n_steps >= SHORTEST_CONVOLUTION and count > 0
    if record.is_plain:
        top = flatten(cells, count, flat)
        convolve(flat, count, stay.plain_chances + first + 1 - stay.minimum, <vd*>sums)
        for t in range(n_steps):
            record.is_plain &= sums[t] > LEAST_PLAIN_SUM
    for t in range(n_steps):
        total = Wide(sums[t], top) if record.is_plain else dot(cells, later(chances, t), count)
        set_entry(out, t * pitch, times(total, window.scale))
    if total.mantissa > 0:
        window.n_live = first + count_worth_keeping(cells, later(chances, n_steps - 1), count,
                                                    normal(total).exponent - NEGLIGIBLE_BITS - stay.slack)


cdef inline void normalise_at(WideRow row, Py_ssize_t k, vd mantissa, vd exponent) noexcept nogil:
    row.mantissa[k] = if_less(mantissa, splat(TINY), splat(0), mantissa_of(mantissa))
    row.exponent[k] = if_less(mantissa, splat(TINY), splat(-INFINITY), exponent + exponent_of(mantissa))


cdef inline void jump(Py_ssize_t n_states, Py_ssize_t n_vectors, WideRow jumps, Step step) noexcept nogil:
    cdef Wides exits = as_wides(step.exits)
    cdef Py_ssize_t i, k
    cdef vd top, total
    for k in range(n_vectors):
        top = splat(LOWEST)
        total = splat(0)
        for i in range(n_states):
            top = vmax(jumps.exponent[i * n_vectors + k] + exits.exponents[i], top)
        for i in range(n_states):
            total += times_power_of_two(jumps.mantissa[i * n_vectors + k] * exits.mantissas[i],
                                        jumps.exponent[i * n_vectors + k] + exits.exponents[i] - top)
        normalise_at(step.entries, k, total, top)


cdef inline void follow_young_stays(Sums sums, Py_ssize_t n_vectors, Leap* leap, WideRow young) noexcept nogil:
    """The steps of a leap. Row 0 of `young` gets the product of its densities, and row t its stay from step t."""
    cdef WideRow chances = as_rows(sums.laws.young_chances)
    cdef Step step
    cdef vd top, total
    cdef Py_ssize_t t, k, i, at, age
    for k in range(n_vectors):
        young.mantissa[k] = splat(1)
        young.exponent[k] = splat(0)
    for t in range(leap.n_steps):
        step = step_of(leap, n_vectors, t)
        for k in range(n_vectors):
            normalise_at(step.earlier, k, step.earlier.mantissa[k], step.earlier.exponent[k])
            for i in range(t + 1):
                young.mantissa[i * n_vectors + k] *= step.densities.mantissa[k]
                young.exponent[i * n_vectors + k] += step.densities.exponent[k]
            top = vmax(young.exponent[k] + step.earlier.exponent[k], splat(LOWEST))
            for i in range(1, t + 1):
                top = vmax(young.exponent[i * n_vectors + k] + chances.exponent[(t - i) * n_vectors + k], top)
            total = times_power_of_two(young.mantissa[k] * step.earlier.mantissa[k],
                                       young.exponent[k] + step.earlier.exponent[k] - top)
            for i in range(1, t + 1):
                at = i * n_vectors + k
                age = (t - i) * n_vectors + k
                total += times_power_of_two(young.mantissa[at] * chances.mantissa[age],
                                            young.exponent[at] + chances.exponent[age] - top)
            step.exits.mantissa[k] = total
            step.exits.exponent[k] = top
        jump(sums.n_states, n_vectors, as_rows(sums.laws.jumps), step)
        for k in range(n_vectors):
            young.mantissa[(t + 1) * n_vectors + k] = step.entries.mantissa[k]
            young.exponent[(t + 1) * n_vectors + k] = step.entries.exponent[k]
    for at in range((leap.n_steps + 1) * n_vectors):
        normalise_at(young, at, young.mantissa[at], young.exponent[at])


cdef inline void add_young_cells(Window* window, const Stay* stay, Py_ssize_t n_steps, Wides young, Py_ssize_t pitch,
                                 Record* record) noexcept nogil:
    """End one state's leap."""
    cdef Py_ssize_t t
    cdef Py_ssize_t last = stay.n_cells - 1
    if young.exponents[0] > -INFINITY:
        window.scale = normal(times(window.scale, entry_of(young, 0)))
    else:
        window.n_live = 0
    cdef Wide inverse = over(Wide(1, 0), window.scale)
    cdef Wides cells = later(window.cells, -n_steps)
    for t in range(n_steps):
        set_entry(cells, t, times(entry_of(young, (n_steps - t) * pitch), inverse))
    window.cells = cells
    window.n_live = record.n_unfolded = window.n_live + n_steps
    if window.n_live > stay.n_cells:
        record.displaced = entry_of(cells, last)
        set_entry(cells, last, normal(dot(later(cells, last), stay.powers, window.n_live - last)))
        window.n_live = stay.n_cells


cdef inline Py_ssize_t count_in(const double* head, const Stay* stay) noexcept nogil:
    """A vector may have come from a file."""
    return <Py_ssize_t>head[0] if 0 <= head[0] <= stay.n_cells else 0


cdef Py_ssize_t count_worth_comparing(Wides cells, Py_ssize_t count, const Stay* stay) noexcept nogil:
    """Two filters that agree may have been pruned at different times."""
    cdef Wides chances = later(stay.chances, 1 - stay.minimum)
    cdef double top = -INFINITY
    cdef Py_ssize_t k
    for k in range(stay.minimum - 1, count):
        top = max(top, cells.exponents[k] + chances.exponents[k])
    if top == -INFINITY:
        return count
    return count_worth_keeping(cells, chances, count, top - NEGLIGIBLE_BITS_AT_A_SEAM - stay.slack)


cdef struct Spread:
    double lowest, highest  # of some ratios

cdef inline void compare(Wide left, Wide right, Spread* spread) noexcept nogil:
    cdef double ratio = INFINITY
    if left.exponent == right.exponent == -INFINITY:
        return
    if fabs(left.exponent - right.exponent) < 1000:
        ratio = share_of(left, right)
    spread.lowest = min(spread.lowest, ratio)
    spread.highest = max(spread.highest, ratio)


cdef class Sums(Passes):
    """Sums(laws). work.own has a Frame and its arrays, then the saved Leaps, and then the cells."""

    def __init__(self, StayLaws laws not None):
        cdef Py_ssize_t j
        self.laws = laws
        self.n_states = laws.n_states
        self.longest_leap = LEAP
        self.saved_bytes = (N_STEP_ROWS * laws.width + 4 * self.n_states) * sizeof(double)
        self.cost = 45 + 0.5 * self.n_states * laws.width / LANES
        for j in range(self.n_states):
            self.cost += 2 + 0.3 * min(4 * laws.stays[j].mean, <double>laws.window) / LANES

    cdef Py_ssize_t frame_size(self) noexcept nogil:
        cdef Py_ssize_t n_rows = sizeof(Window) // sizeof(double) + 2 * (LEAP + 1)
        return FRAME_SIZE + n_rows * self.laws.width + padded(self.laws.window) + 5 * LEAP

    cdef Py_ssize_t leap_size(self, Py_ssize_t n_steps) noexcept nogil:
        return LEAP_SIZE + (n_steps * N_STEP_ROWS + sizeof(Record) // sizeof(double)) * self.laws.width

    cdef Py_ssize_t n_own(self, Py_ssize_t n_saved) noexcept nogil:
        """A block may be one step long. Only what is written takes up memory."""
        return self.frame_size() + self.leap_size(LEAP) + n_saved * self.leap_size(1)

    cdef Py_ssize_t room_for(self, Py_ssize_t state, Py_ssize_t n_saved) noexcept nogil:
        """The steps that the cells can move down by."""
        return max(n_saved, self.laws.stays[state].n_cells, <Py_ssize_t>LEAST_ROOM)

    cdef Py_ssize_t first_size(self, Py_ssize_t n_saved) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t size = self.n_own(n_saved)
        for j in range(self.n_states):
            size += 2 * (self.room_for(j, n_saved) + self.laws.stays[j].n_cells + LANES)
        return padded(size)

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        return self.first_size(n_saved)

    cdef void write_start(self, const double* flows, bint is_spread, double* vector) noexcept nogil:
        """Stays that begin with these chances at the first step; and if `is_spread`, at every step before it too."""
        cdef double* cells = vector + HEAD * self.n_states
        cdef const Stay* stay
        cdef double top
        cdef Py_ssize_t j, d, count
        for j in range(self.n_states):
            stay = self.laws.stays + j
            count = 1
            if is_spread:
                top = -INFINITY
                for d in range(self.laws.window + 1):
                    top = max(top, stay.chances.exponents[d])
                    if not stay.chances.exponents[d] < top - NEGLIGIBLE_BITS - stay.slack:
                        count = stay.minimum + d
            vector[HEAD * j] = count
            vector[HEAD * j + 1] = 1
            for d in range(count):
                set_entry(Wides(cells, cells + count), d, wide(flows[j]))
            if is_spread and count == stay.n_cells and stay.leaving > 0:
                set_entry(Wides(cells, cells + count), count - 1, normal(over(wide(flows[j]), wide(stay.leaving))))
            cells += 2 * count

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        cdef double* memory = work.own + self.n_own(work.saved.length)
        cdef const double* cells = vector + HEAD * self.n_states
        cdef const double* head
        cdef Window* window
        cdef Py_ssize_t j, room, size
        cdef double* young = <double*>(windows_of(work) + self.laws.width)
        cdef double* flat = young + 2 * (LEAP + 1) * self.laws.width
        memset(flat, 0, LEAP * sizeof(double))
        frame_of(work)[0] = Frame(time=0, last=NULL, next=<Leap*>(work.own + self.frame_size()), flat=flat + LEAP,
                                  young=as_rows(Wides(young, young + (LEAP + 1) * self.laws.width)))
        for j in range(self.n_states):
            window = windows_of(work) + j
            head = vector + HEAD * j
            room = self.room_for(j, work.saved.length)
            size = room + self.laws.stays[j].n_cells + LANES
            window[0] = Window(cells=Wides(memory + room, memory + size + room), floor=memory, top=memory + room,
                               n_live=count_in(head, self.laws.stays + j), scale=Wide(head[1], 0),
                               end=memory + 2 * size)
            memcpy(window.cells.mantissas, cells, window.n_live * sizeof(double))
            memcpy(window.cells.exponents, cells + window.n_live, window.n_live * sizeof(double))
            cells += 2 * window.n_live
            memory += 2 * size

    cdef void get_first(self, const Work* work, double* vector) noexcept nogil:
        cdef double* cells = vector + HEAD * self.n_states
        cdef const Window* window
        cdef Py_ssize_t j, k
        for j in range(self.n_states):
            window = windows_of(work) + j
            vector[HEAD * j] = window.n_live
            vector[HEAD * j + 1] = window.scale.mantissa
            for k in range(window.n_live):
                cells[k] = window.cells.mantissas[k]
                cells[window.n_live + k] = window.cells.exponents[k] + window.scale.exponent
            cells += 2 * window.n_live

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        """In Hilbert's projective metric, as for any filter."""
        cdef Spread spread = Spread(INFINITY, 0)
        cdef const double* vectors[2]
        cdef double* next_cells[2]
        cdef Wides cells[2]
        cdef Py_ssize_t j, k, side, count, fewest, n_compared
        vectors[0], vectors[1] = left, right
        for side in range(2):
            next_cells[side] = <double*>vectors[side] + HEAD * self.n_states
        for j in range(self.n_states):
            fewest = self.laws.stays[j].n_cells
            n_compared = 0
            for side in range(2):
                count = count_in(vectors[side] + HEAD * j, self.laws.stays + j)
                cells[side] = Wides(next_cells[side], next_cells[side] + count)
                next_cells[side] += 2 * count
                fewest = min(fewest, count)
                n_compared = max(n_compared, count_worth_comparing(cells[side], count, self.laws.stays + j))
            if n_compared > fewest:
                return False
            for k in range(n_compared):
                compare(times(entry_of(cells[0], k), Wide(left[HEAD * j + 1], 0)),
                        times(entry_of(cells[1], k), Wide(right[HEAD * j + 1], 0)), &spread)
        return spread.highest <= spread.lowest * (1 + SEAM_TOLERANCE) and spread.highest < INFINITY

    def mass(self, const double[::1] vector not None):
        """The total weight in a vector of the right size, which is one for a filter's; NaN if it is malformed."""
        cdef Wide total = zero()
        cdef Window window
        cdef Py_ssize_t j
        cdef Py_ssize_t at = HEAD * self.n_states
        cdef double[::1] copy = np.append(vector, [0.0] * LANES)
        for j in range(self.n_states):
            window.n_live = count_in(&copy[HEAD * j], self.laws.stays + j)
            if window.n_live != copy[HEAD * j] or at + 2 * window.n_live > vector.shape[0]:
                return float("nan")
            window.cells = Wides(&copy[at], &copy[at + window.n_live])
            window.scale = Wide(copy[HEAD * j + 1], 0)
            total = plus(total, mass_of(&window, self.laws.stays + j))
            at += 2 * window.n_live
        return plain(total)

    cdef void compact(self, Work* work, Py_ssize_t state) noexcept nogil:
        """Move the live cells back to the top of their room, and fold the scale's exponent into theirs."""
        cdef Window* window = windows_of(work) + state
        cdef Wides top = later(window.cells, window.top - window.cells.mantissas)
        cdef Py_ssize_t k
        memmove(top.mantissas, window.cells.mantissas, window.n_live * sizeof(double))
        for k in reversed(range(window.n_live)):
            top.exponents[k] = window.cells.exponents[k] + window.scale.exponent
        window.cells = top
        window.scale.exponent = 0

    cdef Wide total_mass(self, const Work* work) noexcept nogil:
        cdef Wide total = zero()
        cdef Py_ssize_t j
        for j in range(self.n_states):
            total = plus(total, mass_of(windows_of(work) + j, self.laws.stays + j))
        return total

    cdef void scale_by(self, Work* work, Wide divisor) noexcept nogil:
        cdef Window* window
        cdef Py_ssize_t j
        for j in range(self.n_states if divisor.exponent > -INFINITY else 0):
            window = windows_of(work) + j
            window.scale = normal(over(window.scale, divisor))

    cdef bint find_densities(self, Work* work, int t, bint begins_a_leap) noexcept nogil:
        """Turn step t's logarithms into wide densities, as shares of the largest.

        If some are too far below that to keep their digits, they are measured from the largest among the states that
        are possible. Only the start of a leap knows those, so at any other step it then returns False.
        """
        cdef WideRow row = row_of(work.block.layout, work.wide_density, t)
        cdef vd top = largest(work.block.layout, row.exponent)
        cdef vd gap
        cdef double reference = LOWEST
        cdef unsigned is_wild = 0
        cdef Py_ssize_t j, k
        for k in range(work.block.layout.n_vectors):
            is_wild |= (lanes_less(row.exponent[k] - top, splat(LEAST_LOG_DENSITY))
                        & lanes_less(splat(-INFINITY), row.exponent[k]))
        if is_wild and not begins_a_leap:
            return False
        if is_wild:
            for j in range(self.n_states):
                if mass_of(windows_of(work) + j, self.laws.stays + j).exponent > -INFINITY:
                    reference = max(reference, (<double*>row.exponent)[j])
            top = splat(reference)
            for j in range(self.n_states):
                if (<double*>row.exponent)[j] > -INFINITY:
                    (<double*>row.exponent)[j] = max((<double*>row.exponent)[j] - reference, LEAST_LOG_DENSITY)
        work.wide_log_scale[t] = top
        for k in range(work.block.layout.n_vectors):
            gap = vmin(row.exponent[k], splat(0)) if is_wild else row.exponent[k] - top
            wide_exp(gap, row, k)
        return True

    cdef void write_laws(self, Work* work, int t) noexcept nogil:
        """Write the predicted and the filtered law of step t, and scale the windows so that the latter's mass is one.

        The predicted mass is one already, unless an estimator has changed the laws of the stays.
        """
        cdef WideRow predicted = row_of(work.block.layout, work.saved.predicted, t)
        cdef WideRow filtered = row_of(work.block.layout, work.saved.filtered, t)
        cdef Wides density = as_wides(row_of(work.block.layout, work.wide_density, t))
        cdef Wide mass
        cdef Wide before = zero()
        cdef Wide after = zero()
        cdef Py_ssize_t j
        for j in range(self.n_states):
            mass = mass_of(windows_of(work) + j, self.laws.stays + j)
            set_entry(as_wides(predicted), j, mass)
            before = plus(before, mass)
            after = plus(after, times(mass, entry_of(density, j)))
        for j in range(self.laws.width):
            mass = entry_of(as_wides(predicted), j) if j < self.n_states else zero()
            set_entry(as_wides(predicted), j, over(mass, before))
            set_entry(as_wides(filtered), j, over(times(mass, entry_of(density, j)), after))
        normalise(work.block.layout, predicted)
        normalise(work.block.layout, filtered)
        work.saved.is_wide[t] = True
        self.note_prediction(work, t)
        self.scale_by(work, after)
        mass = over(after, before)
        add_mass(work, mass)
        work.log_factor[t] = work.wide_log_scale[t] + mass.exponent * LN2
        work.normaliser[t] = splat(mass.mantissa)

    cdef void note_prediction(self, Work* work, int t) noexcept nogil:
        """For a subclass: step t has its laws, and the windows have yet to take it."""

    cdef void note_step(self, Work* work, int t, Leap* leap) noexcept nogil:
        """For a subclass: the windows have taken step t, whose laws were asked for, as a leap of its own."""

    cdef Leap* take_leap(self, Work* work, Py_ssize_t first, Py_ssize_t n_steps) noexcept nogil:
        """From this step of the block."""
        cdef Frame* frame = frame_of(work)
        cdef Leap* leap = frame.next
        cdef Window* windows = windows_of(work)
        cdef Py_ssize_t width = self.laws.width
        cdef Py_ssize_t n_vectors = width // LANES
        cdef WideRow densities
        cdef Step step
        cdef Py_ssize_t t, j, k
        leap[0] = Leap(n_steps=n_steps, previous=frame.last,
                       records=<Record*>(<double*>leap + LEAP_SIZE + n_steps * N_STEP_ROWS * width))
        for t in range(n_steps):
            step = step_of(leap, n_vectors, t)
            densities = row_of(work.block.layout, work.wide_density, first + t)
            for k in range(n_vectors):
                step.densities.mantissa[k] = densities.mantissa[k]
                step.densities.exponent[k] = densities.exponent[k]
                step.earlier.mantissa[k] = splat(0)
        for j in range(self.n_states):
            sum_earlier_cells(windows + j, self.laws.stays + j, n_steps, frame.flat, leap.records + j,
                              later(as_wides(step_of(leap, n_vectors, 0).earlier), j), N_STEP_ROWS * width)
        if n_vectors == 1:
            follow_young_stays(self, 1, leap, frame.young)
        else:
            follow_young_stays(self, n_vectors, leap, frame.young)
        for j in range(self.n_states):
            add_young_cells(windows + j, self.laws.stays + j, n_steps, later(as_wides(frame.young), j), width,
                            leap.records + j)
        if work.saves_rows:
            self.move_on(frame)
        return leap

    cdef void move_on(self, Frame* frame) noexcept nogil:
        frame.last = frame.next
        frame.time += frame.last.n_steps
        frame.next = <Leap*>(<double*>frame.last + self.leap_size(frame.last.n_steps))

    cdef void seek(self, Work* work, Py_ssize_t time) noexcept nogil:
        """Make the windows what they were before this saved step, at which a leap begins or ends.

        A Record holds whichever side of its leap the windows do not.
        """
        cdef Frame* frame = frame_of(work)
        cdef Window* window
        cdef Record* record
        cdef Wides folded
        cdef Wide displaced
        cdef Leap* leap
        cdef bint goes_back
        cdef Py_ssize_t j
        while frame.time != time:
            goes_back = frame.time > time
            leap = frame.last if goes_back else frame.next
            for j in range(self.n_states):
                window = windows_of(work) + j
                record = leap.records + j
                window.n_live, record.n_live = record.n_live, window.n_live
                window.scale, record.scale = record.scale, window.scale
                if record.n_unfolded > self.laws.stays[j].n_cells:
                    folded = later(window.cells, self.laws.stays[j].n_cells - 1 - (0 if goes_back else leap.n_steps))
                    displaced, record.displaced = record.displaced, entry_of(folded, 0)
                    set_entry(folded, 0, displaced)
                window.cells = later(window.cells, leap.n_steps if goes_back else -leap.n_steps)
            if goes_back:
                frame.time -= leap.n_steps
                frame.last, frame.next = leap.previous, leap
            else:
                self.move_on(frame)

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef Window* windows = windows_of(work)
        cdef Py_ssize_t end = work.step + work.block.n_steps
        cdef Py_ssize_t longest = 1 if gives_laws else self.longest_leap
        cdef Py_ssize_t j, n_steps
        cdef Wide mass
        cdef int t
        cdef int first = 0
        cdef Leap* leap
        for j in range(self.n_states):
            if work.step == 0 and work.saves_rows or windows[j].cells.mantissas - windows[j].floor < work.block.n_steps:
                self.compact(work, j)
        emission.log_density(work.block, work.wide_density.exponent)
        while first < work.block.n_steps:
            n_steps = min(longest, work.block.n_steps - first)
            for t in range(first, first + n_steps):
                if not self.find_densities(work, t, t == first):
                    n_steps = t - first
                    break
                if gives_laws:
                    self.write_laws(work, t)
                add_step(work.log_prob, work.wide_log_scale[t], splat(1))
            leap = self.take_leap(work, first, n_steps)
            if gives_laws:
                self.note_step(work, first, leap)
            first += n_steps
        if not gives_laws and (end == 0 or end == work.pieces.length):
            mass = self.total_mass(work)
            self.scale_by(work, mass)
            add_mass(work, mass)


cdef inline void add_mass(Work* work, Wide mass) noexcept nogil:
    """To the log-likelihood."""
    cdef bint is_possible = mass.exponent > -INFINITY
    add_step(work.log_prob, splat(0 if is_possible else -INFINITY), splat(mass.mantissa))
    work.log_prob.exponent += splat(mass.exponent if is_possible else 0)
