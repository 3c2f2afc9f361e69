from hmmcore.base.simd cimport vd


cdef enum:
    N_CASES = 2  # the state held through the window, or it did not

cdef struct Dynamics:
    # The parameters of one vector of states.
    const vd* coefficients  # for each of (1, x), D of them; these, the covariance and the means are `pitch` apart
    const vd* covariance  # a triangle
    const vd* lag_means
    Py_ssize_t pitch
    const vd* whitener  # the inverse of the covariance's Cholesky factor
    bint may_switch

cdef struct Case:
    double widening  # of the missing values' covariance
    vd share  # its posterior probability
    vd distance  # the squared length of the whitened innovation
    vd* root  # the inverse of the factor of the innovation's covariance S
    vd* pull  # S^-1 times the innovation

cdef struct Window:
    # A cell is one series at one lag, numbered lag D + column as in a kernel's row.
    Py_ssize_t size, order, depth
    # What is missing, which is the same for all states.
    Py_ssize_t oldest  # the greatest lag that is used
    Py_ssize_t n_terms  # the lags from 1 to this one have residuals that bear on the missing cells
    Py_ssize_t n_blank  # the lags from 1 to this one are wholly missing
    Py_ssize_t n_unknown, n_seen
    double* readings  # of each cell
    Py_ssize_t* unknowns  # for each cell before the present step, its number among the missing ones, or -1
    Py_ssize_t* seen  # the columns that the present step has
    Py_ssize_t* members  # workspace: which of a step's entries are uncertain
    # For one vector of states.
    vd* values  # of each cell; for a missing one, its mean given the earlier steps
    vd* covariance  # of the missing cells, a triangle
    vd* links  # a row for each missing cell: its covariance with the prediction of each seen column
    Case cases[N_CASES]
    Py_ssize_t n_cases
    vd* spare

cdef Py_ssize_t window_size(Py_ssize_t size, Py_ssize_t order, Py_ssize_t depth) noexcept nogil
cdef Window new_window(vd* memory, Py_ssize_t size, Py_ssize_t order, Py_ssize_t depth) noexcept nogil
cdef bint read_window(Window* window, const double* row, Py_ssize_t stride) noexcept nogil
cdef void infer_lags(Window* window, const Dynamics* dynamics) noexcept nogil
cdef vd weigh_step(Window* window, const Dynamics* dynamics) noexcept nogil
cdef void clip_innovation(Window* window, double clip) noexcept nogil
cdef void add_statistics(Window* window, const Dynamics* dynamics, vd weight, vd* totals) noexcept nogil
