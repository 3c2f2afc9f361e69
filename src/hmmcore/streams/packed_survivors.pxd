from libc.stdint cimport int64_t, uint16_t

from hmmcore.engine.recursion cimport Recursion
from hmmcore.streams.survivors cimport Survivors


cdef bint can_be_packed(Recursion bound, int64_t max_lag) noexcept
cdef object advance_packed(Survivors survivors, Py_ssize_t first, Py_ssize_t end, const uint16_t* pending,
                           uint16_t[:, ::1] pending_after, int workers)
