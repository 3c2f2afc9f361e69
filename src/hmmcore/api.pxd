# The interface that other packages may cimport. It is the same for every instruction set.
from libc.stdint cimport int32_t


cpdef double forward(const double[:, :] log_densities, const double[:, :] transition, const double[:] initial,
                     double[:, ::1] filtered=*, lengths=*, int workers=*) except? -1
cpdef double smooth(const double[:, :] log_densities, const double[:, :] transition, const double[:] initial,
                    double[:, ::1] posterior, double[:, :] counts=*, lengths=*, int workers=*) except? -1
cpdef double viterbi(const double[:, :] log_densities, const double[:, :] transition, const double[:] initial,
                     int32_t[:] states, lengths=*, int workers=*) except? -1
