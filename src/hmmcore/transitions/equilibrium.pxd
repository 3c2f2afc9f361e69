cdef struct Equilibrium:
    # One matrix and its stationary law. Each array has a padded row, or one for each state.
    Py_ssize_t n_states, width
    Py_ssize_t root  # the likeliest state, which has changed places with state 0 in `censored` and `outflows`
    const double* matrix
    double* law
    double* censored
    double* outflows
    double* spare  # two rows, and then one for each state

cdef void solve_equilibrium(Py_ssize_t n_states, const double* matrix, double* memory,
                            Equilibrium* chain) noexcept nogil
cdef void find_pulls(Equilibrium* chain, const double* weights, double* pulls) noexcept nogil


cdef inline Py_ssize_t count_equilibrium_rows(Py_ssize_t n_states) noexcept nogil:
    """The padded rows of memory that it takes."""
    return 2 * n_states + 4
