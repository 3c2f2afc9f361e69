"""Fixed-lag smoothing of a semi-Markov chain: from the filter `lag` steps on, back to each step."""

from libc.string cimport memset

from hmmcore.base.layout cimport copy_row
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.recursion cimport Work
from hmmcore.filter cimport rows_of
from hmmcore.smoother cimport Smoother
from hmmcore.stays.smoothing cimport Smoothing, sheet_of
from hmmcore.stays.sums cimport frame_of
from hmmcore.stays.whole cimport run_whole
from hmmcore.transitions.chain cimport Chain


cdef class Lagged(Smoothing):
    cdef Py_ssize_t lag, n_wanted

    cdef void retreat(self, Work* work) noexcept nogil:
        cdef Py_ssize_t t, j, end
        for t in reversed(range(min(<Py_ssize_t>work.block.n_steps, self.n_wanted - work.step))):
            end = min(work.step + t + self.lag + 1, work.pieces.length)
            for j in range(self.n_states):
                memset(sheet_of(self, work).cells[j] - end, 0,
                       (end - work.step - t + self.laws.stays[j].n_cells) * sizeof(double))
            self.seek(work, end)
            self.close(work)
            while frame_of(work).time > work.step + t:
                self.undo_leap(work, False, False)
            copy_row(work.block.layout, sheet_of(self, work).laws, work.posterior + t * work.block.layout.stride)


def smooth_at_lag(Chain chain, Emission emission, observations, offsets, int workers, Py_ssize_t lag, posterior,
                  const double[::1] state=None, n_wanted=None):
    """Fill `posterior`, of shape (T, N), and return the log-likelihood of each sequence.

    A stream gives its filter's `state` at the first step, and how many of the first rows it wants.
    """
    cdef Smoother recursion = Smoother.__new__(Smoother)
    cdef Lagged lagged = Lagged(chain.laws)
    recursion.bind(chain, emission, observations)
    if lag < 0 or state is not None and state.shape[0] < 2 * chain.n_carried:
        raise ValueError("the lag is negative, or the state is not this chain's")
    lagged.lag = min(lag, recursion.observations.length)
    lagged.longest_leap = 1
    lagged.n_wanted = recursion.observations.length if n_wanted is None else n_wanted
    recursion.use_passes(lagged)
    recursion.effort += lagged.lag
    recursion.posterior = rows_of(recursion, posterior)
    if state is None:
        return run_whole(recursion, offsets, NULL, workers)
    return run_whole(recursion, offsets, &state[0], workers)
