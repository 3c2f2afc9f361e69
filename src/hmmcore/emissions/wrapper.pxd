from hmmcore.emissions.base cimport Emission


cdef class Wrapper(Emission):
    cdef Emission family
