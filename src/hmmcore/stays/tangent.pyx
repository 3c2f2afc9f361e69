"""The derivative recursion of a semi-Markov chain, with the parameters in the lanes.

As in hmmcore.tangent, it carries the slopes of logarithms: one row for each cell. The slope of a sum is then
the mean of its terms' slopes, weighted by their shares.
"""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.base.layout cimport padded
from hmmcore.base.simd cimport LANES, splat, vd, vfma
from hmmcore.base.wide cimport row_of
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Work
from hmmcore.filter cimport Filter, rows_of
from hmmcore.stays.cells cimport Window, dot, mass_of, write_masses, write_products
from hmmcore.stays.laws cimport Stay
from hmmcore.stays.numbers cimport Wide, Wides, as_wides, entry_of, later, normal, over, plain, share_of, times
from hmmcore.stays.sums cimport Leap, Record, Step, Sums, step_of, windows_of
from hmmcore.stays.whole cimport run_whole
from hmmcore.transitions.chain cimport Chain


cdef struct Slopes:
    # One state's, each a row of the parameters.
    vd* cells  # a ring of n_cells + 1 rows
    vd* own  # of its weight at the coming step, and later of its exit
    vd* emitted


cdef inline void add_scaled(Py_ssize_t n_chunks, double factor, const vd* row, vd* total) noexcept nogil:
    """A term of no weight may have any slope."""
    cdef Py_ssize_t chunk
    for chunk in range(n_chunks if factor != 0 else 0):
        total[chunk] = vfma(splat(factor), row[chunk], total[chunk])


cdef class StayTangent(Sums):
    """After what Sums has, work.own has each state's Slopes and their rows."""

    cdef Emission emission
    cdef Py_ssize_t n_parameters, n_chunks
    cdef const double[:, :, :, ::1] of_laws  # (2, N, W + 1, parameters): of log p and log S
    cdef const double[:, :, ::1] of_jumps  # (N, N, parameters)
    cdef const double[:, :, ::1] of_states  # (3, N, parameters): of the ratio, a first cell, and the oldest one
    cdef const int64_t[::1] slots, parameters  # the emission's entries of the Jacobian
    cdef const double[::1] coefficients
    cdef double* derivatives
    cdef double* scores

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        cdef Py_ssize_t j
        cdef Py_ssize_t size = self.first_size(n_saved) + self.laws.width * (4 + self.emission.n_parameters)
        for j in range(self.n_states):
            size += (self.laws.stays[j].n_cells + 6) * (self.n_chunks * LANES + 1) + 2 * LANES
        return size

    cdef inline Slopes* slopes_of(self, const Work* work) noexcept nogil:
        return <Slopes*>windows_of(work)[self.n_states - 1].end

    cdef inline double* spare_of(self, const Work* work) noexcept nogil:
        """Room for the score, and then for the emission's slopes or a state's shares."""
        return <double*>(self.slopes_of(work)[self.n_states - 1].emitted + self.n_chunks)

    cdef inline vd* cell_of(self, const Work* work, Py_ssize_t state, Py_ssize_t time, Py_ssize_t k) noexcept nogil:
        """The row of cell k, as the cells are numbered before this step of the sequence."""
        cdef Py_ssize_t size = self.laws.stays[state].n_cells + 1
        return self.slopes_of(work)[state].cells + (time + size - k) % size * self.n_chunks

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        Sums.put_first(self, work, vector)
        cdef Slopes* slopes = self.slopes_of(work)
        cdef vd* rows = <vd*>(slopes + self.laws.width)
        cdef Py_ssize_t j, k
        cdef Py_ssize_t size = self.n_chunks * sizeof(vd)
        for j in range(self.n_states):
            slopes[j].cells = rows
            slopes[j].own = rows + (self.laws.stays[j].n_cells + 1) * self.n_chunks
            slopes[j].emitted = slopes[j].own + self.n_chunks
            rows = slopes[j].emitted + self.n_chunks
            for k in range(windows_of(work)[j].n_live):
                memcpy(self.cell_of(work, j, 0, k),
                       <const vd*>&self.of_states[1 + (k == self.laws.stays[j].n_cells - 1), j, 0], size)

    cdef void add_term(self, double share, const vd* slopes, int table, Py_ssize_t state, Py_ssize_t d,
                       vd* total) noexcept nogil:
        """For a cell, times entry d of a table."""
        add_scaled(self.n_chunks, share, slopes, total)
        add_scaled(self.n_chunks, share, <const vd*>&self.of_laws[table, state, max(d, 0), 0], total)

    cdef void note_prediction(self, Work* work, int t) noexcept nogil:
        """Write the derivative of the predicted law, and the score, which is taken from each `emitted`."""
        cdef Slopes* slopes = self.slopes_of(work)
        cdef Wides predicted = as_wides(row_of(work.block.layout, work.saved.predicted, t))
        cdef Wides filtered = as_wides(row_of(work.block.layout, work.saved.filtered, t))
        cdef vd* score = <vd*>self.spare_of(work)
        cdef double* spare = <double*>(score + self.n_chunks)
        cdef const Window* window
        cdef const Stay* stay
        cdef Wide mass
        cdef Py_ssize_t j, k, e
        cdef Py_ssize_t likeliest = 0
        cdef Py_ssize_t r = self.n_parameters
        cdef Py_ssize_t time = work.pieces.start + work.step + t
        for j in range(self.n_states):
            window = windows_of(work) + j
            stay = self.laws.stays + j
            mass = mass_of(window, stay)
            memset(slopes[j].own, 0, 2 * self.n_chunks * sizeof(vd))
            write_masses(window, stay, over(Wide(1, 0), mass), spare)
            for k in range(window.n_live):
                self.add_term(spare[k], self.cell_of(work, j, work.step + t, k), 1, j, k + 1 - stay.minimum,
                              slopes[j].own)
            for k in range(r):
                self.derivatives[(time * self.n_states + j) * r + k] = (plain(entry_of(predicted, j))
                                                                        * (<double*>slopes[j].own)[k])
            if plain(entry_of(filtered, j)) > plain(entry_of(filtered, likeliest)):
                likeliest = j

        self.emission.slopes(work.block.observed + t * work.block.n_columns, spare)
        for e in range(self.slots.shape[0]):
            j = self.slots[e] % self.n_states
            (<double*>slopes[j].emitted)[self.parameters[e]] += self.coefficients[e] * spare[
                self.slots[e] // self.n_states * self.laws.width + j]
        # A wild observation's slopes would swamp the others, so they are measured from the likeliest state's.
        cdef vd* reference = <vd*>spare
        memcpy(reference, slopes[likeliest].emitted, self.n_chunks * sizeof(vd))
        memset(score, 0, self.n_chunks * sizeof(vd))
        for j in range(self.n_states):
            add_scaled(self.n_chunks, -1, reference, slopes[j].emitted)
            add_scaled(self.n_chunks, plain(entry_of(filtered, j)), slopes[j].own, score)
            add_scaled(self.n_chunks, plain(entry_of(filtered, j)), slopes[j].emitted, score)
        for j in range(self.n_states):
            add_scaled(self.n_chunks, -1, score, slopes[j].emitted)
        for k in range(r):
            self.scores[time * r + k] = (<double*>score)[k] + spare[k]
        for j in range(self.n_states):
            self.follow_exit(work, work.step + t, j, spare)

    cdef void follow_exit(self, Work* work, Py_ssize_t time, Py_ssize_t j, double* shares) noexcept nogil:
        """Take one state's cells through the coming observation, and leave the slopes of its exit in `own`."""
        cdef Slopes slopes = self.slopes_of(work)[j]
        cdef const Stay* stay = self.laws.stays + j
        cdef const Window* window = windows_of(work) + j
        cdef Wides mature = later(window.cells, stay.minimum - 1)
        cdef Py_ssize_t k
        cdef Py_ssize_t n_mature = max(window.n_live - (stay.minimum - 1), 0)
        for k in range(window.n_live):
            add_scaled(self.n_chunks, 1, slopes.emitted, self.cell_of(work, j, time, k))
        write_products(mature, stay.chances, over(Wide(1, 0), normal(dot(mature, stay.chances, n_mature))), n_mature,
                       shares)
        memset(slopes.own, 0, self.n_chunks * sizeof(vd))
        for k in range(n_mature):
            self.add_term(shares[k], self.cell_of(work, j, time, k + stay.minimum - 1), 0, j, k, slopes.own)

    cdef void follow_fold(self, Work* work, Py_ssize_t time, Py_ssize_t j, const Record* record) noexcept nogil:
        """The last cell has taken in the one beyond it."""
        cdef const Stay* stay = self.laws.stays + j
        cdef Wides cells = later(windows_of(work)[j].cells, stay.n_cells - 1)
        cdef vd* total = self.slopes_of(work)[j].emitted
        cdef vd* last = self.cell_of(work, j, time, stay.n_cells - 1)
        cdef double older = share_of(times(entry_of(cells, 1), stay.ratio), entry_of(cells, 0))
        memset(total, 0, self.n_chunks * sizeof(vd))
        add_scaled(self.n_chunks, share_of(record.displaced, entry_of(cells, 0)), last, total)
        add_scaled(self.n_chunks, older, self.cell_of(work, j, time, stay.n_cells), total)
        add_scaled(self.n_chunks, older, <const vd*>&self.of_states[0, j, 0], total)
        memcpy(last, total, self.n_chunks * sizeof(vd))

    cdef void note_step(self, Work* work, int t, Leap* leap) noexcept nogil:
        cdef Step step = step_of(leap, self.laws.width // LANES, 0)
        cdef Py_ssize_t i, j
        cdef double share
        cdef vd* entry
        for j in range(self.n_states):
            entry = self.cell_of(work, j, work.step + t + 1, 0)
            memset(entry, 0, self.n_chunks * sizeof(vd))
            for i in range(self.n_states):
                share = share_of(times(entry_of(as_wides(step.exits), i),
                                       entry_of(self.laws.jumps, i * self.laws.width + j)),
                                 entry_of(as_wides(step.entries), j))
                add_scaled(self.n_chunks, share, self.slopes_of(work)[i].own, entry)
                add_scaled(self.n_chunks, share, <const vd*>&self.of_jumps[i, j, 0], entry)
            if leap.records[j].n_unfolded > self.laws.stays[j].n_cells:
                self.follow_fold(work, work.step + t + 1, j, leap.records + j)


cdef object with_whole_chunks(slopes, tuple shape, Py_ssize_t r):
    if np.shape(slopes) != (*shape, r):
        raise ValueError(f"some slopes have shape {np.shape(slopes)}, not {(*shape, r)}")
    result = np.zeros((*shape, padded(r + 1)))
    result[..., :r] = slopes
    return result


def tangent(Chain chain, Emission emission, observations, offsets, int workers, of_chain, of_emission, predicted,
            double[:, :, ::1] derivatives not None, double[:, ::1] scores not None):
    """As hmmcore.tangent_results.tangent.

    `of_chain` has the slopes of the logarithms of the laws, the jumps and the states, as StayTangent holds them.
    `of_emission` has the slots in the emission's table, the parameters that move them, and by how much.
    """
    cdef Filter recursion = Filter.__new__(Filter)
    cdef StayTangent passes = StayTangent(chain.laws)
    cdef Py_ssize_t n = chain.n_states
    cdef Py_ssize_t r = scores.shape[1]
    recursion.bind(chain, emission, observations)
    length = recursion.observations.length
    if (derivatives.shape[0], derivatives.shape[1], derivatives.shape[2], scores.shape[0]) != (length, n, r, length):
        raise ValueError(f"the results must have shapes ({length}, {n}, {r}) and ({length}, {r})")
    slots, parameters, coefficients = of_emission
    if not (len(slots) == len(parameters) == len(coefficients) and ((0 <= parameters) & (parameters < r)).all()
            and ((0 <= slots) & (slots < n * emission.n_parameters)).all()):
        raise ValueError("the emission's entries of the Jacobian are out of range")
    passes.emission = emission
    passes.n_parameters = r
    passes.n_chunks = padded(r + 1) // LANES
    passes.of_laws = with_whole_chunks(of_chain[0], (2, n, passes.laws.window + 1), r)
    passes.of_jumps = with_whole_chunks(of_chain[1], (n, n), r)
    passes.of_states = with_whole_chunks(of_chain[2], (3, n), r)
    passes.slots, passes.parameters, passes.coefficients = slots, parameters, coefficients
    passes.derivatives = &derivatives[0, 0, 0]
    passes.scores = &scores[0, 0]
    recursion.use_passes(passes)
    recursion.effort = 20 * passes.n_chunks
    filtered = np.empty_like(predicted)
    recursion.filtered = rows_of(recursion, filtered)
    recursion.predicted = rows_of(recursion, predicted)
    return run_whole(recursion, offsets, NULL, workers)
