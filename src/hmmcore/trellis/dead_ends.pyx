"""Where an impossible sequence first leaves no path. The recursions only notice that it does."""

from libc.math cimport INFINITY

from hmmcore.emissions.base cimport Emission
from hmmcore.filter cimport Filter, resume_with
from hmmcore.transitions.chain cimport Chain

from hmmcore.filter import start_state


def first_dead_end(Chain chain, Emission emission, observations, Py_ssize_t first, Py_ssize_t end):
    """Of the sequence from time `first` up to `end`: the first time that no path reaches, or else `end`."""
    cdef Filter recursion = Filter.__new__(Filter)
    cdef Py_ssize_t size = 1024
    recursion.bind(chain, emission, observations)
    state = start_state(chain)
    while first < end and size > 0:
        after, gain = resume_with(recursion, first, min(first + size, end), state, False)
        if gain > -INFINITY:
            first = min(first + size, end)
            state = after
        else:
            size //= 2
    return first
