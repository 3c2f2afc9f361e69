# Working memory for one call of a kernel, which threads share and so cannot keep any of its own.
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc

from hmmcore.base.simd cimport LANES, vd


cdef extern from "Python.h":
    void Py_FatalError(const char* message) nogil

cdef enum:
    ON_STACK = 1 << 15  # bytes
    ALIGNMENT = 64

cdef struct Scratch:
    void* heap
    char stack[ON_STACK + ALIGNMENT]

cdef struct Carver:
    # Hands out consecutive parts of some memory; or only counts them, if that is NULL.
    void* memory
    Py_ssize_t used  # doubles


cdef inline vd* claim(Scratch* scratch, Py_ssize_t n_vectors) noexcept nogil:
    """Vectors with arbitrary contents, until release()."""
    cdef void* memory = &scratch.stack[0]
    scratch.heap = NULL
    if n_vectors * sizeof(vd) > ON_STACK:
        memory = scratch.heap = malloc(n_vectors * sizeof(vd) + ALIGNMENT)
        if memory == NULL:
            Py_FatalError("out of memory for a block of observations")
    return <vd*>(<char*>memory + -<uintptr_t>memory % ALIGNMENT)


cdef inline void release(Scratch* scratch) noexcept nogil:
    free(scratch.heap)


cdef inline double* carve_doubles(Carver* carver, Py_ssize_t count) noexcept nogil:
    carver.used += count
    return NULL if carver.memory == NULL else <double*>carver.memory + carver.used - count


cdef inline vd* carve(Carver* carver, Py_ssize_t n_vectors) noexcept nogil:
    return <vd*>carve_doubles(carver, n_vectors * LANES)
