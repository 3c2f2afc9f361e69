"""How a method that moves by scores keeps up with a model's design, which has none: by the M-step, once a period."""

import numpy as np

from libc.string cimport memcpy

from hmmcore.base.arrays cimport series_of
from hmmcore.base.estimable cimport DESIGN, Estimable
from hmmcore.base.layout cimport layout_of
from hmmcore.base.simd cimport LANES, vd
from hmmcore.emissions.base cimport part_of
from hmmcore.fitting.mutable_model cimport Part, clear_table, copy_table
from hmmcore.transitions.views cimport FORWARD, SUM_PRODUCT, Matrix, TransitionBlock

cdef double LEAST_PRIOR_COUNT = 4  # the start's design may be a guess, so it counts for little


cdef class DesignFollower:
    """DesignFollower(estimator), whose state it adds to."""

    def __init__(self, Online estimator not None):
        model = estimator.model
        n = model.n_states
        pitch = layout_of(estimator.n_states, False).stride * LANES
        self.emission_statistics = estimator.table("statistics", model.emission.n_statistics, n, model.width)
        self.estimates = model.new_table(model.n_rows)
        self.prior_counts = model.new_table(model.emission.n_columns)
        self.follows_chain = model.chain.n_inputs > 0
        if self.follows_chain:
            self.chain_statistics = estimator.table("chain_statistics", model.first_states_row, n, model.width)
            self.laws = estimator.table("laws", estimator.period, estimator.n_states, pitch)
            self.inputs = estimator.table("inputs", estimator.period, model.chain.n_inputs, model.chain.n_inputs)
            self.input_series = series_of(np.asarray(self.inputs), False)
            self.ones = np.tile(np.arange(pitch) < estimator.n_states, (estimator.period, 1)).astype(np.float64)
            self.scratch = np.zeros(estimator.n_states)

    cdef void note_step(self, Online estimator, Work* work, int t, Py_ssize_t slot) noexcept nogil:
        """Step t of the block that has just been filtered. `slot` counts the period's observed steps before it."""
        cdef const vd* filtered = work.saved.filtered.mantissa + t * work.block.layout.stride
        cdef Py_ssize_t column, first_input
        if estimator.emission.n_statistics > 0:
            estimator.emission.accumulate(part_of(work.block, t, 1), filtered, &self.emission_statistics[0, 0])
        if self.follows_chain and 0 <= slot < estimator.period:
            # They are summed all together, so that the rounding does not depend on where the chunks end.
            memcpy(&self.laws[slot, 0], filtered, estimator.n_states * sizeof(double))
            first_input = estimator.emission.n_columns
            for column in range(self.inputs.shape[1]):
                estimator.observations.read_column(first_input + column, work.transitions.times[0] + t, 1,
                                                   &self.inputs[slot, column], 1)

    cdef void note_opening(self, Online estimator, Py_ssize_t time) noexcept nogil:
        if estimator.transition.opening.coefficients is not None:
            estimator.transition.opening.fill_law(estimator.transition, estimator.observations, time, &self.scratch[0])
            estimator.transition.opening.accumulate(estimator.transition, estimator.observations, time,
                                                    &self.scratch[0], &self.chain_statistics[0, 0])

    cdef void add_moves(self, Online estimator, Work* work, Py_ssize_t n_steps) noexcept nogil:
        """Those that the filter expects, having seen nothing of where they lead."""
        cdef TransitionBlock block = work.transitions
        cdef Matrix unused
        block.series = <void*>self.input_series
        block.times[0] = 0
        block.n_steps = n_steps
        estimator.transition.view(&block, SUM_PRODUCT, FORWARD, &unused)
        estimator.transition.accumulate(&block, <const vd*>&self.laws[0, 0], <const vd*>&self.ones[0, 0],
                                        &self.chain_statistics[0, 0])

    cdef void follow(self, Online estimator, Work* work, Py_ssize_t n_steps, double n_remembered,
                     const double[::1] mean_visits) noexcept nogil:
        """At the end of a period of `n_steps`. The design so far stands for `n_remembered` steps."""
        cdef Py_ssize_t n = estimator.model.n_states
        cdef double opening_count = LEAST_PRIOR_COUNT + n_remembered * mean_visits[n]
        cdef Py_ssize_t row, i
        cdef Part part
        for row in range(self.prior_counts.shape[0]):
            for i in range(n):
                self.prior_counts[row, i] = LEAST_PRIOR_COUNT + n_remembered * mean_visits[i]
        copy_table(estimator.model.table, self.estimates)
        if self.follows_chain:
            if estimator.transition.coefficients is not None:
                self.add_moves(estimator, work, n_steps)
            for part in estimator.model.parts[:estimator.model.n_parts - 1]:
                (<Estimable>part.kernel).maximise(
                    &self.chain_statistics[part.statistic, 0],
                    &opening_count if part.row == estimator.model.opening_row else &self.prior_counts[0, 0],
                    &estimator.model.is_free[part.row, 0], &self.estimates[part.row, 0])
            clear_table(self.chain_statistics)
        if estimator.emission.n_statistics > 0:
            row = estimator.model.emission_row
            estimator.emission.maximise(&self.emission_statistics[0, 0], &self.prior_counts[0, 0],
                                        &estimator.model.is_free[row, 0], &self.estimates[row, 0])
            clear_table(self.emission_statistics)
        for row in range(estimator.model.initial_row):
            if estimator.model.kind(row) == DESIGN:
                for i in range(n):
                    estimator.model.table[row, i] = self.estimates[row, i]
        estimator.model.adopt()
