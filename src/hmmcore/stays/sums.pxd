from hmmcore.base.simd cimport LANES, times_power_of_two, vd
from hmmcore.base.wide cimport WideRow
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Passes, Work
from hmmcore.stays.laws cimport Stay, StayLaws
from hmmcore.stays.numbers cimport Wide, Wides, first_lanes, later, vector_at


cdef struct Window:
    # One state's stays that are under way. Cell k is the stay for which the coming step is number k + 1.
    Wides cells  # they are written once, and the pointers move down by one at each step
    Py_ssize_t n_live  # the older cells count as zero
    Wide scale  # by which every cell is to be multiplied
    Wide tail  # the stays that are older than any cell, each times the ratio for every step beyond
    double* floor  # where the mantissas' memory begins
    double* end  # of the exponents' memory
    double* top  # where they lie when they have been moved up

cdef struct Record:
    # One step of one state.
    Py_ssize_t n_exiting  # the cells that were live at the exit
    Wide to_exit_share  # a cell times its chance, times this, is its share of the exit
    double tail_exit_share
    double arrival_share, tail_share  # of the tail, from the oldest cell and from the tail before
    Py_ssize_t n_live  # these three are the Window after the step
    Wide scale, tail

cdef struct Step:
    WideRow exits  # the weight of a stay's ending with this step
    WideRow entries  # and of one's beginning with the next
    Record* records

cdef class Sums(Passes):
    cdef StayLaws laws
    cdef Py_ssize_t n_states, step_size

    cdef Py_ssize_t n_own(self, Py_ssize_t n_saved) noexcept nogil
    cdef Py_ssize_t first_size(self, Py_ssize_t n_saved) noexcept nogil
    cdef Py_ssize_t room_for(self, Py_ssize_t state, Py_ssize_t n_saved) noexcept nogil
    cdef void write_start(self, const double* flows, bint is_spread, double* vector) noexcept nogil
    cdef void compact(self, Work* work, Py_ssize_t state) noexcept nogil
    cdef Wide total_mass(self, const Work* work) noexcept nogil
    cdef void scale_by(self, Work* work, Wide divisor) noexcept nogil
    cdef void find_densities(self, Work* work, int t) noexcept nogil
    cdef void write_laws(self, Work* work, int t) noexcept nogil
    cdef void note_prediction(self, Work* work, int t) noexcept nogil
    cdef void note_step(self, Work* work, int t, Step step) noexcept nogil
    cdef void jump(self, Step step) noexcept nogil

cdef Wide mass_of(const Window* window, const Stay* stay) noexcept nogil
cdef void write_masses(Wides cells, Py_ssize_t n_live, const Stay* stay, Wide factor, double* out) noexcept nogil


cdef inline Window* windows_of(const Work* work) noexcept nogil:
    return <Window*>work.own


cdef inline Step step_at(Sums sums, const Work* work, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t n_vectors = sums.laws.width // LANES
    cdef vd* rows = <vd*>(work.own + header_size(sums) + index * sums.step_size)
    return Step(WideRow(rows, rows + n_vectors), WideRow(rows + 2 * n_vectors, rows + 3 * n_vectors),
                <Record*>(rows + 4 * n_vectors))


cdef inline Py_ssize_t header_size(Sums sums) noexcept nogil:
    return sums.laws.width * (sizeof(Window) // sizeof(double))


cdef inline Wides as_wides(WideRow row) noexcept nogil:
    return Wides(<double*>row.mantissa, <double*>row.exponent)


cdef inline vd products_at(Wides cells, Wides table, Wide factor, Py_ssize_t index) noexcept nogil:
    """A vector of cells times their entries of a table, times a factor that makes them at most about one."""
    return times_power_of_two(vector_at(cells.mantissas, index) * vector_at(table.mantissas, index) * factor.mantissa,
                              vector_at(cells.exponents, index) + vector_at(table.exponents, index) + factor.exponent)


cdef inline vd last_products(Wides cells, Wides table, Wide factor, Py_ssize_t index, Py_ssize_t count) noexcept nogil:
    """The same, with zeros from entry `count` on."""
    return first_lanes(count - index, products_at(cells, table, factor, index), 0)


cdef inline Wides cells_at(Sums sums, const Work* work, Py_ssize_t state, Py_ssize_t time) noexcept nogil:
    """A state's cells as they were before this saved step."""
    cdef const Window* window = windows_of(work) + state
    return later(window.cells, window.top - time - window.cells.mantissas)
