"""Whole lattices of log alpha and log beta, for callers that are owed them. The recursions never make these.

Sums are taken in plain numbers, scaled by the largest term. One that is too small to trust is redone in logarithms,
so every entry is right however small it is. No input may be NaN or +inf.
"""

import numpy as np

from libc.math cimport INFINITY, exp, log

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.base.layout cimport Layout, largest, layout_of
from hmmcore.base.simd cimport (
    LANES,
    LOWEST,
    flush_subnormals,
    if_less,
    lane,
    restore_float_mode,
    splat,
    vd,
    vexp,
    vfma,
    vlog,
    vmax,
)
from hmmcore.base.tables cimport Table, blank_table, table_of

cdef double TRUSTED = 1e-200
cdef double LARGEST_LOG_WEIGHT = 150  # times whatever has been flushed, this is far below TRUSTED
cdef double NEGLIGIBLE = -40  # the logarithm of a term that cannot change a sum of one


cdef struct LogSum:
    double top
    double total  # relative to exp(top)


cdef inline void add_term(LogSum* terms, double term) noexcept nogil:
    if term > terms.top:
        terms.total = 1 + (terms.total * exp(terms.top - term) if terms.top - term > NEGLIGIBLE else 0)
        terms.top = term
    elif term - terms.top > NEGLIGIBLE:
        terms.total += exp(term - terms.top)


cdef inline double log_of(LogSum terms) noexcept nogil:
    return terms.top + log(terms.total) if terms.total > 1 else terms.top


cdef inline double scale(Layout layout, const vd* logs, vd* out) noexcept nogil:
    """Exponentiate a padded row relative to its largest entry, which is returned."""
    cdef vd top = largest(layout, logs)
    cdef int k
    for k in range(layout.n_vectors):
        out[k] = vexp(logs[k] - top)
    return lane(top, 0)


cdef inline void add_row(Layout layout, const vd* row, double weight, vd* out) noexcept nogil:
    cdef int k
    for k in range(layout.n_vectors):
        out[k] = vfma(row[k], splat(weight), out[k])


cdef Buffer blank_rows(Layout layout, Py_ssize_t count):
    cdef Buffer rows = zeros(count * layout.n_vectors * LANES)
    cdef Py_ssize_t i
    for i in range(rows.size):
        rows.data[i] = -INFINITY
    return rows


cdef object logs_of(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def propagate(log_first, matrix, const double[:, :] log_density not None, double[:, :] out not None):
    """out[0] = log_first, and exp(out[t + 1]) = exp(out[t] + log_density[t]) @ matrix.

    With Q this is log alpha, less the densities. With its transpose, on reversed views, it is log beta.
    """
    cdef Py_ssize_t t, i, j
    cdef Py_ssize_t n = log_density.shape[1]
    cdef Py_ssize_t length = log_density.shape[0]
    if length == 0 or matrix.shape != (n, n) or out.shape[0] != length or out.shape[1] != n:
        raise ValueError("the matrix, the densities and the lattice do not match")
    cdef Layout layout = layout_of(n, False)
    cdef Table table = table_of(matrix, 0)
    cdef const double[:, ::1] logs = np.ascontiguousarray(logs_of(matrix).T)
    cdef Py_ssize_t width = table.rows.pitch
    cdef Buffer rows = blank_rows(layout, 5)
    rows.array[:n] = log_first
    cdef double* current = rows.data
    cdef double* joint = current + width
    cdef double* scaled = joint + width
    cdef double* sums = scaled + width
    cdef double* density = sums + width
    cdef double top
    cdef LogSum terms
    cdef vd total
    cdef unsigned mode
    with nogil:
        mode = flush_subnormals()
        for j in range(n):
            density[j] = log_density[0, j]
        for t in range(length):
            for j in range(layout.n_vectors):
                (<vd*>joint)[j] = (<vd*>current)[j] + (<vd*>density)[j]
            for j in range(n):
                # A step ahead, so that the stores have settled by the time that a vector loads them.
                out[t, j] = current[j]
                density[j] = log_density[min(t + 1, length - 1), j]
            top = scale(layout, <vd*>joint, <vd*>scaled)
            for j in range(layout.n_vectors):
                total = splat(0)
                for i in range(n):
                    total = vfma((<vd*>(table.rows.values + i * width))[j], splat(scaled[i]), total)
                (<vd*>sums)[j] = total
                (<vd*>current)[j] = vlog(total) + top
            for j in range(n):
                if sums[j] < TRUSTED:
                    terms = LogSum(-INFINITY, 0)
                    for i in range(n):
                        add_term(&terms, joint[i] + logs[j, i])
                    current[j] = log_of(terms)
        restore_float_mode(mode)


def log_sums(const double[:, :] logs not None):
    """(T,): the logarithm of the sum of each row's exponentials."""
    cdef Py_ssize_t group, first, i, p
    cdef Py_ssize_t length = logs.shape[0]
    cdef Py_ssize_t n = logs.shape[1]
    if n == 0:
        raise ValueError("the rows are empty")
    cdef Layout layout = layout_of(n, True)
    cdef Buffer rows = zeros(n * LANES)
    cdef Buffer result = zeros(length + LANES)
    cdef vd top, total
    with nogil:
        for group in range((length + LANES - 1) // LANES):
            first = group * LANES
            for p in range(min(<Py_ssize_t>LANES, length - first)):
                for i in range(n):
                    rows.data[i * LANES + p] = logs[first + p, i]
            top = largest(layout, <vd*>rows.data)
            total = splat(0)
            for i in range(n):
                total += vexp(vmax((<vd*>rows.data)[i] - top, splat(-700)))
            (<vd*>(result.data + first))[0] = if_less(splat(LOWEST), top, vlog(total) + top, splat(-INFINITY))
    return result.array[:length]


def log_counts(const double[:, :] log_alpha not None, transition, const double[:, :] log_future not None):
    """(N, N): the logarithm of the sum over t of exp(log_alpha[t, i]) transition[i, j] exp(log_future[t, j]).

    It is quickest if the terms of each step sum to about one.
    """
    cdef Py_ssize_t t, i, j
    cdef Py_ssize_t length = log_alpha.shape[0]
    cdef Py_ssize_t n = log_alpha.shape[1]
    if n == 0 or transition.shape != (n, n) or log_future.shape[0] != length or log_future.shape[1] != n:
        raise ValueError("the transitions and the lattices do not match")
    cdef Layout layout = layout_of(n, False)
    cdef Table sums = blank_table(n, n)
    cdef Py_ssize_t width = sums.rows.pitch
    cdef Py_ssize_t n_lopsided = 0
    cdef Buffer rows = blank_rows(layout, 4)
    cdef double* logs = rows.data
    cdef double* scaled = logs + 2 * width
    cdef Py_ssize_t[::1] lopsided = np.empty(length, np.intp)
    result = np.array(logs_of(transition), np.float64)
    cdef double[:, :] out = result
    cdef double log_weight, weight
    cdef LogSum terms
    cdef unsigned mode
    with nogil:
        mode = flush_subnormals()
        for t in range(length):
            for i in range(n):
                logs[i] = log_alpha[t, i]
                logs[width + i] = log_future[t, i]
            log_weight = scale(layout, <vd*>logs, <vd*>scaled)
            log_weight += scale(layout, <vd*>(logs + width), <vd*>(scaled + width))
            if log_weight > LARGEST_LOG_WEIGHT:
                lopsided[n_lopsided] = t
                n_lopsided += 1
                continue
            weight = exp(log_weight)
            for i in range(n):
                add_row(layout, <vd*>(scaled + width), scaled[i] * weight, <vd*>(sums.rows.values + i * width))
        for i in range(n):
            for j in range(n):
                if out[i, j] == -INFINITY:
                    continue
                if sums.rows.values[i * width + j] >= TRUSTED:
                    terms = LogSum(log(sums.rows.values[i * width + j]), 1)
                    for t in range(n_lopsided):
                        add_term(&terms, log_alpha[lopsided[t], i] + log_future[lopsided[t], j])
                else:
                    terms = LogSum(-INFINITY, 0)
                    for t in range(length):
                        add_term(&terms, log_alpha[t, i] + log_future[t, j])
                out[i, j] += log_of(terms)
        restore_float_mode(mode)
    return result
