# Working memory for one call of a kernel, which threads share and so cannot keep any of its own.
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc

from hmmcore.base.simd cimport vd


cdef extern from "Python.h":
    void Py_FatalError(const char* message) nogil

cdef enum:
    ON_STACK = 1 << 15  # bytes
    ALIGNMENT = 64

cdef struct Scratch:
    void* heap
    char stack[ON_STACK + ALIGNMENT]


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
