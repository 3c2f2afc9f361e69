"""Paths from the posterior of a semi-Markov chain. Each goes back as the smoother does, but takes one share."""

from libc.stdint cimport int32_t

from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Work
from hmmcore.smoother cimport Smoother
from hmmcore.stays.laws cimport Stay
from hmmcore.stays.numbers cimport Wides, entry_of, later, plain, share_of, times
from hmmcore.stays.smoothing cimport Posterior, Smoothing, sheet_of
from hmmcore.stays.sums cimport Record, Step, as_wides, cells_at, step_at
from hmmcore.stays.whole cimport run_whole
from hmmcore.transitions.chain cimport Chain


cdef enum:
    IN_TAIL = -1

cdef struct Place:
    Py_ssize_t state
    Py_ssize_t cell  # or IN_TAIL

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
    cdef const double[:, ::1] uniforms
    cdef int32_t[:, ::1] paths

    cdef Place draw_last(self, const Work* work, double uniform) noexcept nogil:
        """From the posterior that the second pass has begun with."""
        cdef Lottery lottery = Lottery(uniform, False, Place(0, 0))
        cdef const Posterior* posterior
        cdef Py_ssize_t j, k
        for j in range(self.n_states):
            posterior = sheet_of(self, work).posteriors + j
            offer(&lottery, posterior.tail, j, IN_TAIL)
            for k in range(step_at(self, work, work.pieces.length - 1).records[j].n_live):
                offer(&lottery, posterior.cells[k - work.pieces.length], j, k)
        return lottery.winner

    cdef Place draw_exit(self, const Work* work, Py_ssize_t time, Py_ssize_t next_state,
                         double* uniform) noexcept nogil:
        """The stay that ends with this step."""
        cdef Step step = step_at(self, work, time)
        cdef Lottery lottery = Lottery(uniform[0], False, Place(0, 0))
        cdef Py_ssize_t i, k
        for i in range(self.n_states):
            offer(&lottery, share_of(times(entry_of(as_wides(step.exits), i),
                                           entry_of(self.laws.jumps, i * self.laws.width + next_state)),
                                     entry_of(as_wides(step.entries), next_state)), i, 0)
        i = lottery.winner.state
        cdef const Stay* stay = self.laws.stays + i
        cdef const Record* record = step.records + i
        cdef Wides mature = later(cells_at(self, work, i, time), stay.minimum - 1)
        lottery.is_drawn = False
        offer(&lottery, record.tail_exit_share, i, IN_TAIL)
        for k in range(record.n_exiting - (stay.minimum - 1)):
            if lottery.is_drawn:
                break
            offer(&lottery, plain(times(times(entry_of(mature, k), entry_of(stay.chances, k)), record.to_exit_share)),
                  i, stay.minimum - 1 + k)
        uniform[0] = lottery.uniform
        return lottery.winner

    cdef void retreat(self, Work* work) noexcept nogil:
        if work.step > 0:
            return
        cdef Py_ssize_t path, time
        cdef Py_ssize_t first = work.pieces.start
        cdef Py_ssize_t index = first + work.pieces.length
        cdef double uniform
        cdef Place place
        for path in range(self.paths.shape[0]):
            place = self.draw_last(work, self.uniforms[path, 2 * index - 1])
            for time in reversed(range(work.pieces.length)):
                uniform = self.uniforms[path, 2 * (first + time)]
                if place.cell == 0:
                    place = self.draw_exit(work, time, place.state, &uniform)
                elif place.cell != IN_TAIL:
                    place.cell -= 1
                if place.cell == IN_TAIL and uniform < step_at(self, work, time).records[place.state].arrival_share:
                    place.cell = self.laws.stays[place.state].n_cells - 1
                self.paths[path, first + time] = place.state


def sample_paths(Chain chain, Emission emission, observations, offsets, int workers,
                 const double[:, ::1] uniforms not None, int32_t[:, ::1] paths not None):
    """Fill `paths`, of shape (n, T), from (n, 2 T) uniform numbers. Returns the log-likelihood of each sequence."""
    cdef Smoother recursion = Smoother.__new__(Smoother)
    cdef Draws draws = Draws(chain.laws)
    recursion.bind(chain, emission, observations)
    if not (uniforms.shape[0] == paths.shape[0]
            and uniforms.shape[1] == 2 * paths.shape[1] == 2 * recursion.observations.length):
        raise ValueError("the paths, the uniform numbers and the observations do not match")
    draws.uniforms = uniforms
    draws.paths = paths
    recursion.use_passes(draws)
    return run_whole(recursion, offsets, NULL, workers)
