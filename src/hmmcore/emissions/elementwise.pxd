from hmmcore.base.arrays cimport Buffer
from hmmcore.base.layout cimport BLOCK
from hmmcore.base.regression cimport Pool, Regression, Tables
from hmmcore.base.scratch cimport Scratch
from hmmcore.base.simd cimport vd
from hmmcore.emissions.base cimport Block, Emission
from hmmcore.laws.base cimport MAX_PARAMETERS, Column, Law, Parameter, Point, Role


cdef enum:
    POINT_SIZE = 23  # the vectors of a Point
    COUNT = 0  # the statistics of a constant
    SCORE = 1
    INFORMATION = 2

cdef struct Sharing:
    bint by_states, by_columns

cdef struct Form:
    # How one parameter lies in the tables.
    Role role
    bint is_linear
    Regression first  # its cell in column 0
    Py_ssize_t n_rows  # of a cell
    Py_ssize_t first_input  # among those of all the parameters
    Sharing level  # of the constant, or of the intercepts
    Sharing slopes

cdef struct Evidence:
    # For one column and one vector of states.
    vd scores[MAX_PARAMETERS * BLOCK]
    vd information[MAX_PARAMETERS * BLOCK]  # only at step 0, unless some parameter is linear


cdef class Elementwise(Emission):
    cdef Law law
    cdef Form forms[MAX_PARAMETERS]
    cdef Py_ssize_t n_observed, n_inputs
    cdef unsigned linear  # a bit for each parameter
    cdef Buffer points  # for each column, a padded row for each vector of a Point; a linear parameter at its design

    cdef void read_parameter(self, const Form* form, Py_ssize_t column, Py_ssize_t k, Parameter* out) noexcept nogil
    cdef inline void read_point(self, bint by_lane, Py_ssize_t column, Py_ssize_t k, Point* out) noexcept nogil
    cdef void read_column(self, Block block, Py_ssize_t index, Column* column) noexcept nogil
    cdef vd* read_inputs(self, Block block, Scratch* scratch) noexcept nogil
    cdef void predict(self, Block block, const vd* inputs, Py_ssize_t column, Py_ssize_t k, vd* out) noexcept nogil
    cdef inline void move_point(self, Point* point, const vd* predictors, bint for_scores) noexcept nogil
    cdef void weigh_evidence(self, Block block, const vd* inputs, const Column* column, Py_ssize_t index, Py_ssize_t k,
                             Point* point, Evidence* out) noexcept nogil
    cdef void clip_scores(self, int n_steps, Evidence* evidence) noexcept nogil
    cdef inline void add_cell(self, Block block, const vd* inputs, int parameter, Py_ssize_t index, Py_ssize_t k,
                              const vd* weights, vd count, Evidence* evidence, double* statistics) noexcept nogil
    cdef inline const Form* form_at(self, Py_ssize_t row) noexcept nogil
    cdef inline Regression cell_at(self, Py_ssize_t row) noexcept nogil
    cdef void move_constant(self, int parameter, Py_ssize_t first_column, Pool pool, Tables tables) noexcept nogil
    cdef void take_step(self, int parameter, Py_ssize_t column, Py_ssize_t state, double step, double count,
                        double* cell) noexcept nogil
