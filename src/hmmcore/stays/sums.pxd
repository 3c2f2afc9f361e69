from hmmcore.base.simd cimport LANES, vd
from hmmcore.base.wide cimport WideRow
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Passes, Work
from hmmcore.stays.cells cimport Window
from hmmcore.stays.laws cimport LEAP, Stay, StayLaws
from hmmcore.stays.numbers cimport Wide, Wides


cdef enum:
    N_STEP_ROWS = 8
    FRAME_SIZE = 8  # doubles
    LEAP_SIZE = 8

cdef struct Record:
    # One leap of one state.
    Py_ssize_t n_live  # this and the next are the Window's before it
    Wide scale
    Py_ssize_t n_unfolded  # the cells after it, until the last took in the older ones
    Wide displaced  # what that one held
    bint is_plain  # whether its convolution was in plain numbers

cdef struct Step:
    WideRow densities
    WideRow earlier  # the part of `exits` from the cells before the leap, but for the leap's densities
    WideRow exits  # the weight of a stay's ending with this step
    WideRow entries  # and of one's beginning with the next

cdef struct Leap:
    # Its Steps follow it.
    Py_ssize_t n_steps
    Leap* previous
    Record* records

cdef struct Frame:
    # Each state's Window follows it.
    Py_ssize_t time  # the saved steps that the windows have taken
    Leap* last  # on either side of that time
    Leap* next
    WideRow young  # LEAP + 1 rows
    double* flat  # for one state's cells in plain numbers, after LEAP zeros

cdef class Sums(Passes):
    cdef StayLaws laws
    cdef Py_ssize_t n_states, longest_leap

    cdef Py_ssize_t frame_size(self) noexcept nogil
    cdef Py_ssize_t leap_size(self, Py_ssize_t n_steps) noexcept nogil
    cdef Py_ssize_t n_own(self, Py_ssize_t n_saved) noexcept nogil
    cdef Py_ssize_t first_size(self, Py_ssize_t n_saved) noexcept nogil
    cdef Py_ssize_t room_for(self, Py_ssize_t state, Py_ssize_t n_saved) noexcept nogil
    cdef void write_start(self, const double* flows, bint is_spread, double* vector) noexcept nogil
    cdef void compact(self, Work* work, Py_ssize_t state) noexcept nogil
    cdef Wide total_mass(self, const Work* work) noexcept nogil
    cdef void scale_by(self, Work* work, Wide divisor) noexcept nogil
    cdef bint find_densities(self, Work* work, int t, bint begins_a_leap) noexcept nogil
    cdef void write_laws(self, Work* work, int t) noexcept nogil
    cdef void note_prediction(self, Work* work, int t) noexcept nogil
    cdef void note_step(self, Work* work, int t, Leap* leap) noexcept nogil
    cdef Leap* take_leap(self, Work* work, Py_ssize_t first, Py_ssize_t n_steps) noexcept nogil
    cdef void move_on(self, Frame* frame) noexcept nogil
    cdef void seek(self, Work* work, Py_ssize_t time) noexcept nogil


cdef inline Frame* frame_of(const Work* work) noexcept nogil:
    return <Frame*>work.own


cdef inline Window* windows_of(const Work* work) noexcept nogil:
    return <Window*>(work.own + FRAME_SIZE)


cdef inline Step step_of(const Leap* leap, Py_ssize_t n_vectors, Py_ssize_t index) noexcept nogil:
    cdef vd* rows = <vd*>(<double*>leap + LEAP_SIZE) + index * N_STEP_ROWS * n_vectors
    return Step(WideRow(rows, rows + n_vectors), WideRow(rows + 2 * n_vectors, rows + 3 * n_vectors),
                WideRow(rows + 4 * n_vectors, rows + 5 * n_vectors),
                WideRow(rows + 6 * n_vectors, rows + 7 * n_vectors))
