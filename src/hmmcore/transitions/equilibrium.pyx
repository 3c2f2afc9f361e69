"""The stationary law of an irreducible chain, and its slopes, for kernels that run without the GIL."""

from libc.math cimport INFINITY
from libc.string cimport memset

from hmmcore.base.layout cimport padded
from hmmcore.transitions.elimination cimport censor, readmit


cdef inline Py_ssize_t swapped(const Equilibrium* chain, Py_ssize_t state) noexcept nogil:
    return chain.root if state == 0 else 0 if state == chain.root else state


cdef void censor_all(Equilibrium* chain) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(chain.n_states):
        for j in range(chain.n_states):
            chain.censored[i * chain.width + j] = chain.matrix[swapped(chain, i) * chain.width + swapped(chain, j)]
    for i in reversed(range(1, chain.n_states)):
        chain.outflows[i] = censor(chain.censored, chain.width, i)


cdef void solve_equilibrium(Py_ssize_t n_states, const double* matrix, double* memory,
                            Equilibrium* chain) noexcept nogil:
    cdef Py_ssize_t i
    cdef Py_ssize_t width = padded(n_states)
    memset(memory, 0, count_equilibrium_rows(n_states) * width * sizeof(double))
    chain[0] = Equilibrium(n_states=n_states, width=width, root=0, matrix=matrix, law=memory, outflows=memory + width,
                           censored=memory + 2 * width, spare=memory + (2 + n_states) * width)
    censor_all(chain)
    chain.law[0] = 1
    for i in range(1, n_states):
        readmit(chain.censored, width, i, chain.outflows[i], chain.law)


cdef void root_at_likeliest(Equilibrium* chain) noexcept nogil:
    """What find_pulls() sums until the root is reached would cancel, were that a rare state."""
    cdef Py_ssize_t i
    for i in range(chain.n_states):
        if chain.law[i] > chain.law[chain.root]:
            chain.root = i
    if chain.root > 0:
        censor_all(chain)


cdef void find_pulls(Equilibrium* chain, const double* weights, double* pulls) noexcept nogil:
    """The r for which weights . d log law = law dQ r, for weights that sum to one. None of it is negative.

    It solves Poisson's equation, (I - Q) r = weights / law - 1.
    """
    cdef Py_ssize_t n = chain.n_states
    cdef double* values = chain.spare
    cdef double least = INFINITY
    cdef Py_ssize_t i, j
    root_at_likeliest(chain)
    for i in range(n):
        j = swapped(chain, i)
        values[i] = weights[j] / chain.law[j] - 1 if chain.law[j] > 0 else -1
    for j in reversed(range(1, n)):
        values[j] = values[j] / chain.outflows[j] if chain.outflows[j] > 0 else 0
        for i in range(j):
            values[i] += chain.censored[i * chain.width + j] * values[j]
    values[0] = 0
    for j in range(n):
        for i in range(j):
            values[j] += chain.censored[j * chain.width + i] * values[i]
        least = min(least, values[j])
    for i in range(n):
        pulls[swapped(chain, i)] = min(values[i] - least, 1e150)
