"""One of M symbols, whose probabilities depend on inputs. The kernel's rows have the symbol, and then the inputs."""

from libc.math cimport INFINITY

from hmmcore.base.estimable cimport Kind, Span
from hmmcore.base.layout cimport BLOCK, Layout, layout_of, per_piece
from hmmcore.base.regression cimport later, usable
from hmmcore.base.scratch cimport Scratch, claim, release
from hmmcore.base.simd cimport if_equal, splat, vd
from hmmcore.base.softmax cimport Outcomes, Softmax
from hmmcore.base.triangles cimport PITCH
from hmmcore.emissions.base cimport Block, Emission


cdef struct Staged:
    vd* symbols
    vd* inputs
    Outcomes probabilities
    Outcomes counts


cdef class LinearCategorical(Emission):
    """LinearCategorical(softmax), which has a law for each state. Its parameters and statistics are the softmax's."""

    cdef Softmax softmax

    def __init__(self, Softmax softmax not None):
        self.softmax = softmax
        self.configure(softmax.parameters.array.reshape(-1, softmax.width)[:, :softmax.n_states], 1 + softmax.n_inputs,
                       softmax.n_statistics)
        self.parameters = softmax.parameters
        self.cost = 2 + softmax.n_outcomes * (1.5 + 0.2 * softmax.n_inputs)

    cdef bint is_input(self, Py_ssize_t column) noexcept nogil:
        return column > 0

    cdef Staged stage(self, Block block, Scratch* scratch) noexcept nogil:
        """The caller must release the scratch."""
        cdef Py_ssize_t size = self.softmax.n_outcomes * block.n_steps
        cdef vd* columns = claim(scratch, self.n_columns * PITCH + 2 * size)
        cdef vd* outcomes = columns + self.n_columns * PITCH
        cdef Py_ssize_t j, t
        for t in range(block.n_steps):
            columns[t] = per_piece(block.layout, block.observed, t * block.n_columns)
            for j in range(1, self.n_columns):
                columns[j * PITCH + t] = usable(per_piece(block.layout, block.observed, t * block.n_columns + j))
        return Staged(symbols=columns, inputs=columns + PITCH, probabilities=Outcomes(outcomes, block.n_steps),
                      counts=Outcomes(outcomes + size, block.n_steps))

    cdef void log_density(self, Block block, vd* out) noexcept nogil:
        cdef Scratch scratch
        cdef Staged staged = self.stage(block, &scratch)
        cdef vd log_totals[BLOCK]
        cdef vd predictors[BLOCK]
        cdef vd terms[BLOCK]
        cdef vd padding
        cdef Py_ssize_t k, j, t
        for k in range(block.layout.n_vectors):
            self.softmax.fill(block.layout, k, block.n_steps, staged.inputs, staged.probabilities, log_totals)
            for t in range(block.n_steps):
                terms[t] = if_equal(staged.symbols[t], staged.symbols[t], splat(-INFINITY), splat(0))
            for j in range(self.softmax.n_outcomes):
                self.softmax.predict(block.layout, j, k, block.n_steps, staged.inputs, predictors)
                for t in range(block.n_steps):
                    terms[t] = if_equal(staged.symbols[t], splat(j), predictors[t] - log_totals[t], terms[t])
            padding = splat(0) if block.layout.by_lane else (<vd*>self.padding.data)[k]
            for t in range(block.n_steps):
                out[t * block.layout.stride + k] = terms[t] + padding
        release(&scratch)

    cdef void accumulate(self, Block block, const vd* weights, double* statistics) noexcept nogil:
        cdef Scratch scratch
        cdef Staged staged = self.stage(block, &scratch)
        cdef Py_ssize_t k, j, t
        for k in range(block.layout.n_vectors):
            self.softmax.fill(block.layout, k, block.n_steps, staged.inputs, staged.probabilities, NULL)
            for j in range(self.softmax.n_outcomes):
                for t in range(block.n_steps):
                    staged.counts.values[j * block.n_steps + t] = if_equal(
                        staged.symbols[t], splat(j), weights[t * block.layout.stride + k], splat(0))
            self.softmax.add_statistics(block.layout, k, block.n_steps, staged.inputs, staged.probabilities,
                                        staged.counts, statistics)
        release(&scratch)

    cdef void slopes(self, const double* observed, double* out) noexcept nogil:
        cdef Layout layout = layout_of(self.n_states, False)
        cdef Scratch scratch
        cdef Staged staged = self.stage(Block(layout=layout, n_steps=1, n_columns=self.n_columns, observed=observed),
                                        &scratch)
        cdef double is_present = observed[0] == observed[0]
        cdef vd* rows
        cdef Py_ssize_t k, j, m
        for k in range(layout.n_vectors):
            self.softmax.fill(layout, k, 1, staged.inputs, staged.probabilities, NULL)
            for j in range(self.softmax.n_outcomes):
                rows = <vd*>(out + later(self.softmax.first, j).row * self.width) + k
                rows[0] = <double>(observed[0] == j) - is_present * staged.probabilities.values[j]
                for m in range(self.softmax.n_inputs):
                    rows[(1 + m) * layout.n_vectors] = rows[0] * staged.inputs[m * PITCH]
        release(&scratch)

    cdef Kind kind(self, Py_ssize_t row) noexcept nogil:
        return self.softmax.kind(row)

    cdef Span span(self, Py_ssize_t row) noexcept nogil:
        return self.softmax.span(row)

    cdef void measure(self, double* out) noexcept nogil:
        self.softmax.measure(out)

    cdef double link_unit(self, Py_ssize_t row, Py_ssize_t state) noexcept nogil:
        return self.softmax.link_unit(row, state)

    cdef double coupling(self, Py_ssize_t row, Py_ssize_t other, Py_ssize_t state) noexcept nogil:
        return self.softmax.coupling(row, other, state)

    cdef void maximise(self, const double* statistics, const double* prior_count, const double* is_free,
                       double* out) noexcept nogil:
        self.softmax.maximise(statistics, prior_count, is_free, out)

    cdef void differentiate(self, const double* statistics, double* out) noexcept nogil:
        self.softmax.differentiate(statistics, out)
