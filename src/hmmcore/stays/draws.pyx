"""Paths from the posterior of a semi-Markov chain. Each goes back as the smoother does, but takes one share."""

from libc.stdint cimport int32_t

from hmmcore.base.simd cimport LANES
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Work
from hmmcore.smoother cimport Smoother
from hmmcore.stays.cells cimport Window
from hmmcore.stays.laws cimport Stay
from hmmcore.stays.numbers cimport Wide, as_wides, entry_of, over, plain, share_of, times
from hmmcore.stays.smoothing cimport Smoothing, sheet_of
from hmmcore.stays.sums cimport Leap, Record, Step, frame_of, step_of, windows_of
from hmmcore.stays.whole cimport run_whole
from hmmcore.transitions.chain cimport Chain


cdef struct Place:
    Py_ssize_t state, cell

cdef struct Lottery:
    # Outcomes are offered in turn, and the last that has any chance takes what rounding leaves.
    double uniform
    bint is_drawn
    Place winner


cdef inline void offer(Lottery* lottery, double chance, Py_ssize_t state, Py_ssize_t cell) noexcept nogil:
    """Once there is a winner, `uniform` is uniform again."""
    if lottery.is_drawn or not chance > 0:
        return
    lottery.winner = Place(state, cell)
    lottery.is_drawn = lottery.uniform < chance
    lottery.uniform = lottery.uniform / chance if lottery.is_drawn else lottery.uniform - chance


cdef class Draws(Smoothing):
    """Its leaps are single steps. work.own ends with a Place for each path."""

    cdef const double[:, ::1] uniforms
    cdef int32_t[:, ::1] paths

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        return Smoothing.scratch_size(self, n_saved) + self.paths.shape[0] * sizeof(Place) // sizeof(double)

    cdef Place draw_last(self, const Work* work, double uniform) noexcept nogil:
        """From the posterior that the second pass has begun with."""
        cdef Lottery lottery = Lottery(uniform, False, Place(0, 0))
        cdef Py_ssize_t j, k
        for j in range(self.n_states):
            for k in range(windows_of(work)[j].n_live):
                offer(&lottery, sheet_of(self, work).cells[j][k - work.pieces.length], j, k)
        return lottery.winner

    cdef Place draw_exit(self, const Work* work, Step step, Py_ssize_t next_state, double uniform) noexcept nogil:
        """The stay that ends with the step that the windows are about to take."""
        cdef Lottery lottery = Lottery(uniform, False, Place(0, 0))
        cdef Py_ssize_t i, k
        for i in range(self.n_states):
            offer(&lottery, share_of(times(entry_of(as_wides(step.exits), i),
                                           entry_of(self.laws.jumps, i * self.laws.width + next_state)),
                                     entry_of(as_wides(step.entries), next_state)), i, 0)
        i = lottery.winner.state
        cdef const Stay* stay = self.laws.stays + i
        cdef const Window* window = windows_of(work) + i
        cdef Wide factor = over(window.scale, entry_of(as_wides(step.earlier), i))
        lottery.is_drawn = False
        for k in range(stay.minimum - 1, window.n_live):
            if lottery.is_drawn:
                break
            offer(&lottery, plain(times(times(entry_of(window.cells, k), entry_of(stay.chances, k + 1 - stay.minimum)),
                                        factor)), i, k)
        return lottery.winner

    cdef Place step_back(self, const Work* work, const Leap* leap, Place place, double uniform) noexcept nogil:
        cdef const Stay* stay = self.laws.stays + place.state
        cdef const Record* record = leap.records + place.state
        cdef Lottery lottery = Lottery(uniform, False, place)
        cdef Py_ssize_t k
        if place.cell == stay.n_cells - 1 and record.n_unfolded > stay.n_cells:
            for k in range(2):
                offer(&lottery, share_of(times(entry_of(windows_of(work)[place.state].cells, place.cell + k - 1),
                                               entry_of(stay.powers, k)), record.displaced),
                      place.state, place.cell + k)
        if lottery.winner.cell > 0:
            return Place(place.state, lottery.winner.cell - 1)
        return self.draw_exit(work, step_of(leap, self.laws.width // LANES, 0), place.state, lottery.uniform)

    cdef void retreat(self, Work* work) noexcept nogil:
        cdef Place* places = <Place*>(work.own + Smoothing.scratch_size(self, work.saved.length))
        cdef Py_ssize_t path, time
        cdef Py_ssize_t first = work.pieces.start
        if work.step + work.block.n_steps == work.pieces.length:
            for path in range(self.paths.shape[0]):
                places[path] = self.draw_last(work, self.uniforms[path, 2 * (first + work.pieces.length) - 1])
        for time in reversed(range(work.step, work.step + work.block.n_steps)):
            self.seek(work, time)
            for path in range(self.paths.shape[0]):
                places[path] = self.step_back(work, frame_of(work).next, places[path],
                                              self.uniforms[path, 2 * (first + time)])
                self.paths[path, first + time] = places[path].state


def sample_paths(Chain chain, Emission emission, observations, offsets, int workers,
                 const double[:, ::1] uniforms not None, int32_t[:, ::1] paths not None):
    """Fill `paths`, of shape (n, T), from (n, 2 T) uniform numbers. Returns the log-likelihood of each sequence."""
    cdef Smoother recursion = Smoother.__new__(Smoother)
    cdef Draws draws = Draws(chain.laws)
    recursion.bind(chain, emission, observations)
    if not (uniforms.shape[0] == paths.shape[0]
            and uniforms.shape[1] == 2 * paths.shape[1] == 2 * recursion.observations.length):
        raise ValueError("the paths, the uniform numbers and the observations do not match")
    draws.longest_leap = 1
    draws.uniforms = uniforms
    draws.paths = paths
    recursion.use_passes(draws)
    return run_whole(recursion, offsets, NULL, workers)
