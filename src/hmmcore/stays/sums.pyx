"""The filter of a semi-Markov chain.

A *cell* is the stay of one state that began at one step. It holds the weight with which that stay began, over the
state's *scale* at the time; the scale is the running product of the state's densities. So a step changes no cell. It
takes one dot product of the cells with the chances, which is the weight of an exit, and the jumps make new cells of
those. All numbers are wide.

The oldest cell is dropped once it is under 2^-70 of a younger one, and the law's slack cannot make that up. So the cost
of a step follows the stays that the data leaves possible, and not the window.

A vector has, for each state, its live cells' number, its scale's mantissa, and its tail. Then come each state's live
mantissas and exponents.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memmove

from hmmcore.base.layout cimport largest, padded
from hmmcore.base.simd cimport LOWEST, lane, lanes_less, max_lanes, splat, sum_lanes, vmax, vmin
from hmmcore.base.wide cimport normalise, row_of, wide_exp
from hmmcore.engine.recursion cimport add_step
from hmmcore.stays.numbers cimport (
    entry_of,
    normal,
    over,
    plain,
    plus,
    set_entry,
    share_of,
    times,
    whole_vectors,
    wide,
    zero,
)


cdef enum:
    HEAD = 4  # doubles of a vector, for each state
    LEAST_ROOM = 1024  # steps between moves of the cells

cdef double NEGLIGIBLE_BITS = 70
cdef double SEAM_TOLERANCE = 2.0 ** -43
# Under the likeliest state's. With 2^23 such steps, an exponent is still a whole number that a double holds.
cdef double LEAST_LOG_DENSITY = -3.7e8


cdef inline double top_exponent(Wides cells, Wides table, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count)
    cdef vd top = first_lanes(count - last, vector_at(cells.exponents, last) + vector_at(table.exponents, last), LOWEST)
    cdef vd other = splat(LOWEST)
    for index in range(last // LANES):
        top, other = other, vmax(vector_at(cells.exponents, index * LANES) + vector_at(table.exponents, index * LANES),
                                 top)
    return lane(max_lanes(vmax(top, other)), 0)


cdef inline Wide dot(Wides cells, Wides table, Py_ssize_t count) noexcept nogil:
    """With the largest term's exponent, or LOWEST."""
    if count <= 0:
        return Wide(0, LOWEST)
    cdef Py_ssize_t index
    cdef Py_ssize_t last = whole_vectors(count)
    cdef Wide factor = Wide(1, -top_exponent(cells, table, count))
    cdef vd total = last_products(cells, table, factor, last, count)
    cdef vd other = splat(0)
    for index in range(last // LANES):
        total, other = other, total + products_at(cells, table, factor, index * LANES)
    return Wide(lane(sum_lanes(total + other), 0), -factor.exponent)


cdef Wide sum_of(Wides cells, Py_ssize_t count) noexcept nogil:
    if count <= 0:
        return zero()
    cdef Py_ssize_t index
    cdef vd top = splat(LOWEST)
    cdef vd total = splat(0)
    for index in range(padded(count) // LANES):
        top = vmax(first_lanes(count - index * LANES, vector_at(cells.exponents, index * LANES), LOWEST), top)
    top = max_lanes(top)
    for index in range(padded(count) // LANES):
        total += first_lanes(count - index * LANES, times_power_of_two(
            vector_at(cells.mantissas, index * LANES), vector_at(cells.exponents, index * LANES) - top), 0)
    return normal(Wide(lane(sum_lanes(total), 0), lane(top, 0)))


cdef Wide mass_of(const Window* window, const Stay* stay) noexcept nogil:
    """The weight of being in the state at the coming step."""
    cdef Py_ssize_t n_young = min(stay.minimum - 1, window.n_live)
    cdef Wide mature = normal(dot(later(window.cells, n_young), stay.survivals, window.n_live - n_young))
    return plus(times(plus(sum_of(window.cells, n_young), mature), window.scale),
                times(window.tail, entry_of(stay.survivals, stay.n_cells - stay.minimum)))


cdef void write_masses(Wides cells, Py_ssize_t n_live, const Stay* stay, Wide factor, double* out) noexcept nogil:
    """Each cell's part of that, times a factor, in plain numbers. Zeros follow, up to a vector's length."""
    cdef Py_ssize_t index
    cdef Py_ssize_t n_young = min(stay.minimum - 1, n_live)
    for index in range(padded(n_young) // LANES):
        (<vd*>out)[index] = first_lanes(n_young - index * LANES, times_power_of_two(
            vector_at(cells.mantissas, index * LANES) * factor.mantissa,
            vector_at(cells.exponents, index * LANES) + factor.exponent), 0)
    for index in range(padded(n_live - n_young) // LANES):
        (<vd*>(out + n_young))[index] = last_products(later(cells, n_young), stay.survivals, factor, index * LANES,
                                                      n_live - n_young)


cdef inline Py_ssize_t count_worth_keeping(Wides mature, const Stay* stay, Py_ssize_t count, double top) noexcept nogil:
    """Of the cells that may exit, whose largest term has the exponent `top`."""
    cdef double least = top - NEGLIGIBLE_BITS - stay.slack
    while count > 0 and mature.exponents[count - 1] + stay.chances.exponents[count - 1] < least:
        count -= 1
    return count


cdef inline Wide take_step(Window* window, const Stay* stay, Wide density, Record* record) noexcept nogil:
    """Returns the weight of an exit."""
    cdef Wide arrival, old_tail
    cdef Wide from_tail = zero()
    record.arrival_share = record.tail_share = record.tail_exit_share = 0
    if window.n_live == stay.n_cells:
        window.n_live -= 1
        arrival = times(entry_of(window.cells, window.n_live), window.scale)
        old_tail = window.tail
        window.tail = plus(old_tail, arrival)
        record.arrival_share = share_of(arrival, window.tail)
        record.tail_share = share_of(old_tail, window.tail)
    else:
        record.tail_share = 1
    if density.exponent > -INFINITY:
        window.scale = normal(times(window.scale, density))
    else:
        window.n_live = 0
    record.n_exiting = window.n_live
    cdef Py_ssize_t n_mature = window.n_live - (stay.minimum - 1)
    cdef Wides mature = later(window.cells, stay.minimum - 1)
    cdef Wide from_cells = dot(mature, stay.chances, n_mature)
    cdef Wide exit = normal(times(from_cells, window.scale))
    if from_cells.mantissa > 0:
        window.n_live -= n_mature - count_worth_keeping(mature, stay, n_mature, from_cells.exponent)
    if window.tail.exponent > -INFINITY:
        window.tail = times(window.tail, density)
        from_tail = times(window.tail, entry_of(stay.chances, stay.n_cells - stay.minimum))
        window.tail = normal(times(window.tail, stay.ratio))
        if from_tail.exponent < exit.exponent - NEGLIGIBLE_BITS - stay.slack:
            window.tail = zero()
        exit = plus(exit, from_tail)
        record.tail_exit_share = share_of(from_tail, exit)
    record.to_exit_share = over(window.scale, exit)
    return exit


cdef inline void push(Window* window, Wide entry) noexcept nogil:
    window.cells = later(window.cells, -1)
    set_entry(window.cells, 0, normal(over(entry, window.scale)))
    window.n_live += 1


cdef inline Py_ssize_t count_in(const double* head, const Stay* stay) noexcept nogil:
    """A vector may have come from a file."""
    return <Py_ssize_t>head[0] if 0 <= head[0] <= stay.n_cells else 0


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
    """Sums(laws). work.own has each state's Window, then the saved Steps, and then the cells."""

    def __init__(self, StayLaws laws not None):
        cdef Py_ssize_t j
        self.laws = laws
        self.n_states = laws.n_states
        self.step_size = 4 * laws.width + padded(laws.n_states * sizeof(Record) // sizeof(double))
        self.saved_bytes = (self.step_size + 3 * self.n_states) * sizeof(double)
        self.cost = 10 + 0.5 * self.n_states * laws.width / LANES
        for j in range(self.n_states):
            self.cost += 10 + min(4 * laws.stays[j].mean, <double>laws.window) / LANES

    cdef Py_ssize_t n_own(self, Py_ssize_t n_saved) noexcept nogil:
        return header_size(self) + n_saved * self.step_size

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
        cdef Wide flow, tail
        cdef Py_ssize_t j, d, count
        for j in range(self.n_states):
            stay = self.laws.stays + j
            flow = wide(flows[j])
            tail = zero()
            count = 1
            if is_spread:
                top = -INFINITY
                for d in range(self.laws.window + 1):
                    top = max(top, stay.chances.exponents[d])
                    if not stay.chances.exponents[d] < top - NEGLIGIBLE_BITS - stay.slack:
                        count = stay.minimum + d
            if is_spread and count == stay.n_cells:
                tail = normal(over(times(flow, stay.ratio), wide(stay.leaving if stay.leaving > 0 else 1)))
            vector[HEAD * j] = count
            vector[HEAD * j + 1] = 1
            vector[HEAD * j + 2] = tail.mantissa
            vector[HEAD * j + 3] = tail.exponent
            for d in range(count):
                set_entry(Wides(cells, cells + count), d, flow)
            cells += 2 * count

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        cdef double* memory = work.own + self.n_own(work.saved.length)
        cdef const double* cells = vector + HEAD * self.n_states
        cdef const double* head
        cdef Window* window
        cdef Py_ssize_t j, room, size
        for j in range(self.n_states):
            window = windows_of(work) + j
            head = vector + HEAD * j
            room = self.room_for(j, work.saved.length)
            size = room + self.laws.stays[j].n_cells + LANES
            window[0] = Window(cells=Wides(memory + room, memory + size + room), floor=memory, top=memory + room,
                               n_live=count_in(head, self.laws.stays + j), scale=Wide(head[1], 0),
                               tail=Wide(head[2], head[3]), end=memory + 2 * size)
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
            vector[HEAD * j + 2] = window.tail.mantissa
            vector[HEAD * j + 3] = window.tail.exponent
            for k in range(window.n_live):
                cells[k] = window.cells.mantissas[k]
                cells[window.n_live + k] = window.cells.exponents[k] + window.scale.exponent
            cells += 2 * window.n_live

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        """In Hilbert's projective metric, as for any filter."""
        cdef Spread spread = Spread(INFINITY, 0)
        cdef Py_ssize_t j, k, count, head
        cdef Py_ssize_t at = HEAD * self.n_states
        for j in range(self.n_states):
            head = HEAD * j
            count = count_in(left + head, self.laws.stays + j)
            if left[head] != right[head]:
                return False
            compare(Wide(left[head + 2], left[head + 3]), Wide(right[head + 2], right[head + 3]), &spread)
            for k in range(at, at + count):
                compare(Wide(left[k] * left[head + 1], left[k + count]),
                        Wide(right[k] * right[head + 1], right[k + count]), &spread)
            at += 2 * count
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
            window.tail = Wide(copy[HEAD * j + 2], copy[HEAD * j + 3])
            total = plus(total, mass_of(&window, self.laws.stays + j))
            at += 2 * window.n_live
        return plain(total)

    cdef void compact(self, Work* work, Py_ssize_t state) noexcept nogil:
        """Move the live cells back to the top of their room, and fold the scale's exponent into theirs."""
        cdef Window* window = windows_of(work) + state
        cdef Wides top = cells_at(self, work, state, 0)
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
            window.tail = normal(over(window.tail, divisor))

    cdef void find_densities(self, Work* work, int t) noexcept nogil:
        """Turn step t's logarithms into wide densities, as shares of the largest.

        If some are too far below that to keep their digits, they are measured from the largest among the states that
        are possible.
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
        add_mass(work, over(after, before))

    cdef void note_prediction(self, Work* work, int t) noexcept nogil:
        """For a subclass: step t has its laws, and the windows have yet to take it."""

    cdef void note_step(self, Work* work, int t, Step step) noexcept nogil:
        """For a subclass: the windows have taken step t, whose laws were asked for."""

    cdef void jump(self, Step step) noexcept nogil:
        cdef Wides exits = as_wides(step.exits)
        cdef Wides row
        cdef Py_ssize_t i, k
        cdef vd top, total
        for k in range(self.laws.width // LANES):
            top = splat(LOWEST)
            total = splat(0)
            for i in range(self.n_states):
                top = vmax(vector_at(self.laws.jumps.exponents, i * self.laws.width + k * LANES) + exits.exponents[i], top)
            for i in range(self.n_states):
                row = later(self.laws.jumps, i * self.laws.width + k * LANES)
                total += times_power_of_two(vector_at(row.mantissas, 0) * exits.mantissas[i],
                                            vector_at(row.exponents, 0) + exits.exponents[i] - top)
            step.entries.mantissa[k] = total
            step.entries.exponent[k] = top

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef Window* windows = windows_of(work)
        cdef const Stay* stays = self.laws.stays
        cdef Py_ssize_t end = work.step + work.block.n_steps
        cdef Py_ssize_t j
        cdef Wides density
        cdef Wide mass
        cdef Step step
        cdef int t
        for j in range(self.n_states):
            if work.step == 0 and work.saves_rows or windows[j].cells.mantissas - windows[j].floor < work.block.n_steps:
                self.compact(work, j)
        emission.log_density(work.block, work.wide_density.exponent)
        for t in range(work.block.n_steps):
            self.find_densities(work, t)
            if gives_laws:
                self.write_laws(work, t)
            add_step(work.log_prob, work.wide_log_scale[t], splat(1))
            density = as_wides(row_of(work.block.layout, work.wide_density, t))
            step = step_at(self, work, work.step + t if work.saves_rows else 0)
            for j in range(self.n_states):
                set_entry(as_wides(step.exits), j, take_step(windows + j, stays + j, entry_of(density, j),
                                                             step.records + j))
            self.jump(step)
            for j in range(self.n_states):
                push(windows + j, entry_of(as_wides(step.entries), j))
                step.records[j].n_live = windows[j].n_live
                step.records[j].scale = windows[j].scale
                step.records[j].tail = windows[j].tail
            if gives_laws:
                self.note_step(work, t, step)
        if not gives_laws and (end == 0 or end == work.pieces.length):
            mass = self.total_mass(work)
            self.scale_by(work, mass)
            add_mass(work, mass)


cdef inline void add_mass(Work* work, Wide mass) noexcept nogil:
    """To the log-likelihood."""
    cdef bint is_possible = mass.exponent > -INFINITY
    add_step(work.log_prob, splat(0 if is_possible else -INFINITY), splat(mass.mantissa))
    work.log_prob.exponent += splat(mass.exponent if is_possible else 0)
