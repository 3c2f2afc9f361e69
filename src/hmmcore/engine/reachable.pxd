from hmmcore.base.simd cimport vd
from hmmcore.engine.recursion cimport Recursion, Work


cdef tuple reachable_states(Recursion served, offsets, int workers, first_states)
cdef void rule_out_rivals(Recursion recursion, const Work* work, const int* path, vd* log_density) noexcept nogil
cdef void rule_out(Recursion recursion, const Work* work, const unsigned char* reachable,
                   vd* log_density) noexcept nogil
