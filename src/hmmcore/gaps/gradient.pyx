"""The derivative of a weighted sum of the mixture filter's log-densities, by the reverse mode.

Weighted by the posterior, that sum has the gradient of the log-likelihood. The cost is that of three more passes,
whatever the number of parameters: one keeps a checkpoint every so often, and then each stretch between two is run
again with all of its frames kept, and gone through backward. Each function here undoes its namesake in step.pxd. A
*pull* is the derivative of the sum in a number of the forward pass, and pulls are held in frames as those are.
"""

import numpy as np

from libc.math cimport INFINITY, isnan
from libc.string cimport memcpy, memset

from hmmcore.gaps.mixture cimport Cursor, Frames, MixtureFilter, carried_size
from hmmcore.gaps.moments cimport Design, add_lag_moments
from hmmcore.gaps.step cimport CARRIED, GIVEN, ROUNDING, VAGUE, Frame, Model, Step
from hmmcore.base.simd cimport flush_subnormals, restore_float_mode

INFORMATIVE_STEPS = 32  # of a gap, before the next observed value
cdef Py_ssize_t TAPE_DOUBLES = 1 << 16  # so that the frames stay in cache


cdef struct Reversal:
    const Model* model
    const Frame* before
    const Frame* frame
    Frame* pulls  # on `frame`; those on branch_shares are on the branches' log joint weights
    Frame* pulls_before
    Model gradient  # the pulls on the model's numbers
    double* log_initial  # the same


cdef inline void clear(void* numbers, Py_ssize_t size) noexcept nogil:
    memset(numbers, 0, size * sizeof(double))


cdef inline void merge(const Reversal* job) noexcept nogil:
    """From the components' moments to the branches' moments and weights. Pulls on covariances are symmetric."""
    cdef const Frame* frame = job.frame
    cdef Py_ssize_t branch, u, w
    cdef Py_ssize_t component = 0
    cdef Py_ssize_t k = frame.step.n_unknown
    cdef const double* mean
    cdef const double* covariance
    cdef const double* own_mean
    cdef const double* own_covariance
    cdef const double* on_mean
    cdef const double* on_covariance
    cdef double share, on_share, deviation, on_deviation, excess
    for branch in range(frame.step.n_parents * job.model.n_states):
        share = (<double*>frame.branch_shares)[branch]
        mean = <double*>frame.means + component * k
        covariance = <double*>frame.covariances + component * k * k
        on_mean = <double*>job.pulls.means + component * k
        on_covariance = <double*>job.pulls.covariances + component * k * k
        own_mean = <double*>frame.branch_means + branch * k
        own_covariance = <double*>frame.branch_covariances + branch * k * k
        on_share = 0
        for u in range(k):
            deviation = own_mean[u] - mean[u]
            on_deviation = 0
            for w in range(k):
                on_deviation += on_covariance[u * k + w] * (own_mean[w] - mean[w])
                excess = own_covariance[max(u, w) * k + min(u, w)] - covariance[u * k + w]
                on_share += on_covariance[u * k + w] * excess
                (<double*>job.pulls.branch_covariances)[(branch * k + u) * k + w] = share * on_covariance[u * k + w]
            on_share += (on_mean[u] + on_deviation) * deviation
            (<double*>job.pulls.branch_means)[branch * k + u] = share * (on_mean[u] + 2 * on_deviation)
        (<double*>job.pulls.branch_shares)[branch] = share * on_share if share > 0 else 0
        component = component + 1 if component + 1 < frame.step.n_components else 0


cdef inline void extend(const Reversal* job, Py_ssize_t parent, Py_ssize_t branch) noexcept nogil:
    cdef Py_ssize_t u, w
    cdef Py_ssize_t k = job.frame.step.n_unknown
    cdef Py_ssize_t k_before = job.frame.step.n_unknown_before
    cdef const double* on_mean = <double*>job.pulls.branch_means + branch * k
    cdef const double* on_covariance = <double*>job.pulls.branch_covariances + branch * k * k
    cdef double* on_prior = <double*>job.pulls_before.covariances + parent * k_before * k_before
    cdef double scale = (<double*>job.frame.branch_scales)[branch]
    cdef double square = scale * scale
    (<double*>job.pulls.forecast_means)[branch] = scale * on_mean[0]
    (<double*>job.pulls.forecast_variances)[branch] = square * on_covariance[0]
    for u in range(1, k):
        (<double*>job.pulls_before.means)[parent * k_before + u - 1] += scale * on_mean[u]
        (<double*>job.pulls.cross_covariances)[branch * k_before + u - 1] = 2 * square * on_covariance[u]
        for w in range(1, k):
            on_prior[(u - 1) * k_before + w - 1] += square * on_covariance[u * k + w]


cdef inline void condition(const Reversal* job, Py_ssize_t parent, Py_ssize_t branch) noexcept nogil:
    cdef Py_ssize_t u, w
    cdef Py_ssize_t k = job.frame.step.n_unknown
    cdef Py_ssize_t k_before = job.frame.step.n_unknown_before
    cdef const double* cross = <double*>job.frame.cross_covariances + branch * k_before
    cdef const double* on_mean = <double*>job.pulls.branch_means + branch * k
    cdef const double* on_covariance = <double*>job.pulls.branch_covariances + branch * k * k
    cdef double* on_prior = <double*>job.pulls_before.covariances + parent * k_before * k_before
    cdef double precision = 1 / (<double*>job.frame.forecast_variances)[branch]
    cdef double surprise = (job.frame.step.value[0] - (<double*>job.frame.forecast_means)[branch]) * precision
    cdef double gain, on_gain
    cdef double on_forecast = 0
    cdef double on_variance = 0
    for u in range(k):
        gain = cross[u] * precision
        on_gain = 0
        for w in range(k):
            on_gain += on_covariance[u * k + w] * (cross[w] * precision)
            on_prior[u * k_before + w] += on_covariance[u * k + w]
        on_prior[u * k_before + u] += ROUNDING * on_covariance[u * k + u]
        (<double*>job.pulls_before.means)[parent * k_before + u] += on_mean[u]
        (<double*>job.pulls.cross_covariances)[branch * k_before + u] = on_mean[u] * surprise - 2 * on_gain
        on_forecast -= on_mean[u] * gain
        on_variance += (on_gain - on_mean[u] * surprise) * gain
    (<double*>job.pulls.forecast_means)[branch] = on_forecast
    (<double*>job.pulls.forecast_variances)[branch] = on_variance


cdef inline void weigh(const Reversal* job, const double* weights) noexcept nogil:
    """`weights` are the pulls on the step's log-densities, or NULL. Normalising changes no result, so is left out."""
    cdef const Frame* frame = job.frame
    cdef Py_ssize_t j, component, branch
    cdef Py_ssize_t n = job.model.n_states
    cdef Py_ssize_t n_components = frame.step.n_components
    cdef double* on_filtered = <double*>job.pulls.log_filtered
    cdef double* on_weights = <double*>job.pulls.log_weights
    cdef double* on_joint = <double*>job.pulls.branch_shares
    cdef double precision, surprise
    for j in range(n):
        (<double*>job.pulls.log_predicted)[j] = 0
        if weights != NULL and frame.step.is_counted and (<double*>frame.log_densities)[j] > -INFINITY:
            on_filtered[j] += weights[j]
            (<double*>job.pulls.log_predicted)[j] = -weights[j]
        component = j
        while component < n_components:
            on_weights[component] += (<double*>frame.component_shares)[component] * on_filtered[j]
            component += n
    component = 0
    for branch in range(frame.step.n_parents * n):
        on_joint[branch] += (<double*>frame.branch_shares)[branch] * on_weights[component]
        component = component + 1 if component + 1 < n_components else 0
        if frame.step.is_counted and on_joint[branch] != 0:
            precision = 1 / (<double*>frame.forecast_variances)[branch]
            surprise = (frame.step.value[0] - (<double*>frame.forecast_means)[branch]) * precision
            (<double*>job.pulls.forecast_means)[branch] += on_joint[branch] * surprise
            (<double*>job.pulls.forecast_variances)[branch] += 0.5 * (
                on_joint[branch] * surprise * surprise - on_joint[branch] * precision)


cdef inline void forecast(const Reversal* job) noexcept nogil:
    cdef const Step* step = &job.frame.step
    cdef Py_ssize_t j, parent, branch, lag, u, w
    cdef Py_ssize_t n = job.model.n_states
    cdef Py_ssize_t k = step.n_unknown_before
    cdef const int* lags = job.before.lags
    cdef const double* coefficients
    cdef const double* covariance
    cdef const double* on_cross
    cdef double* on_coefficients
    cdef double* on_covariance
    cdef double on_mean, on_variance, on_known_part, own, other, pull, value
    for j in range(n):
        coefficients = <double*>job.model.coefficients + j
        on_coefficients = <double*>job.gradient.coefficients + j
        on_known_part = 0
        for parent in range(step.n_parents):
            branch = parent * n + j
            on_mean = (<double*>job.pulls.forecast_means)[branch]
            on_variance = (<double*>job.pulls.forecast_variances)[branch]
            on_cross = <double*>job.pulls.cross_covariances + branch * k
            covariance = <double*>job.before.covariances + parent * k * k
            on_covariance = <double*>job.pulls_before.covariances + parent * k * k
            on_known_part += on_mean
            (<double*>job.gradient.variances)[j] += on_variance
            for u in range(k):
                own = coefficients[(lags[u] - 1) * n]
                pull = (on_mean * (<double*>job.before.means)[parent * k + u]
                        + 2 * on_variance * (<double*>job.frame.cross_covariances)[branch * k + u])
                for w in range(k):
                    other = coefficients[(lags[w] - 1) * n]
                    pull += on_cross[w] * covariance[u * k + w]
                    on_covariance[u * k + w] += (
                        on_variance * own * other + (on_cross[u] * other + on_cross[w] * own) / 2)
                on_coefficients[(lags[u] - 1) * n] += pull
                (<double*>job.pulls_before.means)[parent * k + u] += on_mean * own
        (<double*>job.gradient.intercepts)[j] += on_known_part
        for lag in range(1, job.model.order + 1):
            value = step.value[-lag * step.stride]
            on_coefficients[(lag - 1) * n] += 0 if isnan(value) else on_known_part * value


cdef inline void forecast_vaguely(const Reversal* job) noexcept nogil:
    cdef Py_ssize_t branch
    cdef Py_ssize_t n = job.model.n_states
    for branch in range(job.frame.step.n_parents * n):
        (<double*>job.gradient.variances)[branch % n] += VAGUE * (<double*>job.pulls.forecast_variances)[branch]


cdef inline void predict_branches(const Reversal* job) noexcept nogil:
    cdef Py_ssize_t parent, j
    cdef Py_ssize_t state = 0
    cdef Py_ssize_t n = job.model.n_states
    cdef const double* on_joint = <double*>job.pulls.branch_shares
    if job.frame.step.n_unknown_before == 0:
        for j in range(n):
            (<double*>job.pulls.log_predicted)[j] += on_joint[j]
        return
    for parent in range(job.frame.step.n_parents):
        for j in range(n):
            (<double*>job.pulls_before.log_weights)[parent] += on_joint[parent * n + j]
            (<double*>job.gradient.log_transition)[state * n + j] += on_joint[parent * n + j]
        state = state + 1 if state + 1 < n else 0


cdef inline void predict_states(const Reversal* job) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Py_ssize_t n = job.model.n_states
    cdef double pull
    for i in range(n):
        for j in range(n):
            pull = (<double*>job.frame.transition_shares)[i * n + j] * (<double*>job.pulls.log_predicted)[j]
            (<double*>job.gradient.log_transition)[i * n + j] += pull
            if job.frame.step.origin == CARRIED:
                (<double*>job.pulls_before.log_filtered)[i] += pull


cdef void take_step(const Reversal* job, const double* weights) noexcept nogil:
    """From the pulls on what a step carries on, to those on what it was given, which must start at zero."""
    cdef const Step* step = &job.frame.step
    cdef Py_ssize_t j, parent, branch
    cdef Py_ssize_t n = job.model.n_states
    cdef Py_ssize_t n_branches = step.n_parents * n
    clear(job.pulls.forecast_means, n_branches)
    clear(job.pulls.forecast_variances, n_branches)
    clear(job.pulls.cross_covariances, n_branches * step.n_unknown_before)
    if step.n_unknown == 0:
        clear(job.pulls.branch_shares, n_branches)
    else:
        merge(job)
        for parent in range(step.n_parents):
            for branch in range(parent * n, (parent + 1) * n):
                if step.adds_unknown:
                    extend(job, parent, branch)
                else:
                    condition(job, parent, branch)
    weigh(job, weights)
    if step.has_lags:
        forecast(job)
    else:
        forecast_vaguely(job)
    predict_branches(job)
    if step.origin == GIVEN:
        for j in range(n):
            job.log_initial[j] += (<double*>job.pulls.log_predicted)[j]
    else:
        predict_states(job)


cdef class Checkpoint:
    """The filter between two steps."""

    cdef Cursor cursor
    cdef double[::1] numbers
    cdef int[::1] lags


cdef class Tape:
    """Runs the filter a stretch at a time. Frame 0 is the checkpoint, and the others are the stretch's steps."""

    cdef MixtureFilter recursion
    cdef Frames frames
    cdef Py_ssize_t length
    cdef Cursor cursor

    def __init__(self, MixtureFilter recursion):
        recursion.open(0, 1)
        cdef Py_ssize_t frame_size = recursion.new_frames(1).numbers.shape[1]
        cdef Py_ssize_t n_steps = len(recursion.gaps.steps)
        # With large frames, the square root keeps the stretch and the checkpoints small together.
        self.length = max(min(TAPE_DOUBLES // frame_size, n_steps + 64), <Py_ssize_t>(n_steps ** 0.5) // 4, 2)
        self.recursion, self.frames = recursion, recursion.new_frames(self.length + 1)
        self.cursor = recursion.enter(self.frames, 0)

    cdef Checkpoint saved(self, Py_ssize_t index):
        cdef Checkpoint checkpoint = Checkpoint()
        cdef Py_ssize_t size = carried_size(self.recursion.n_states, self.cursor.n_components, self.cursor.n_unknown)
        checkpoint.cursor = self.cursor
        checkpoint.numbers = np.array(self.frames.numbers[index, :size, 0])
        checkpoint.lags = np.array(<int[:self.cursor.n_unknown + 1]>self.frames.frames[index].lags)
        return checkpoint

    cdef Py_ssize_t play(self, Checkpoint checkpoint) except -1:
        """Returns the number of steps, which is less than `length` only at the end."""
        cdef Frame* frames = self.frames.frames
        cdef Py_ssize_t count = 0
        self.cursor = checkpoint.cursor
        memcpy(frames[0].log_filtered, &checkpoint.numbers[0], checkpoint.numbers.shape[0] * sizeof(double))
        memcpy(frames[0].lags, &checkpoint.lags[0], checkpoint.lags.shape[0] * sizeof(int))
        self.recursion.lay_out(frames, self.cursor.n_components, self.cursor.n_unknown)
        with nogil:
            while count < self.length and self.recursion.advance(&self.cursor, frames + count, frames + count + 1):
                count += 1
        return count


cdef class Differentiated:
    """Differentiated(recursion): one pass of a MixtureFilter, which can then be gone through backward.

    `log_densities` and `stop` are as MixtureFilter.log_densities returns them.
    """

    cdef Tape tape
    cdef list checkpoints
    cdef readonly object log_densities, stop, order

    def __init__(self, MixtureFilter recursion not None):
        cdef Tape tape = Tape(recursion)
        cdef Py_ssize_t index
        cdef Py_ssize_t count = 0
        cdef Py_ssize_t n = recursion.n_states
        cdef const Frame* frame
        self.tape = tape
        self.checkpoints = []
        self.log_densities = np.zeros((len(recursion.gaps.steps), n))
        self.order = recursion.gaps.order
        cdef double[:, ::1] table = self.log_densities
        while count == tape.length or not self.checkpoints:
            self.checkpoints.append(tape.saved(count))
            count = tape.play(self.checkpoints[len(self.checkpoints) - 1])
            for index in range(1, count + 1):
                frame = tape.frames.frames + index
                if frame.step.slot >= 0:
                    memcpy(&table[frame.step.slot, 0], frame.log_densities, n * sizeof(double))
        self.stop = recursion.leave(tape.cursor, tape.frames, count)

    def gradient(self, const double[:, ::1] weights not None, const double[:, ::1] design not None, on_exit=None,
                 following=()):
        """The gradient of the sum of `weights` times the log-densities, plus `on_exit` times the last Mixture.

        Returns it in the model's numbers, and in those of the entry, which is None if there was none; and then the
        weighted moments of the gap steps' lags. `design` is a row of variances and p of the lags' centres, and
        `following` is the values that come after the series.
        """
        cdef MixtureFilter recursion = self.tape.recursion
        cdef Py_ssize_t index
        cdef Py_ssize_t latest = 0
        cdef Py_ssize_t n = recursion.n_states
        cdef Py_ssize_t p = recursion.gaps.order
        if (weights.shape[0], weights.shape[1]) != self.log_densities.shape:
            raise ValueError("there must be a weight for each log-density")
        if design.shape[0] != p + 1 or design.shape[1] != n:
            raise ValueError("the design must have a row for the variances and one for each lag")
        cdef double[:, ::1] moments = np.zeros(((p + 1) * (p + 2) // 2, n))
        # The next observed value, and the first row that it says much about.
        cdef double next_value = 0
        cdef double horizon = INFINITY
        cdef double reach = INFORMATIVE_STEPS
        for index in np.flatnonzero(~np.isnan(following))[:1]:
            next_value = following[index]
            horizon = recursion.gaps.series.shape[0] + index - reach
        recursion.open(0, 1)
        cdef Frames pulls = recursion.new_frames(2)
        result = np.zeros((n + p + 3, n))
        cdef double[:, ::1] gradient = result
        cdef Reversal job
        cdef const Step* step
        cdef unsigned float_mode
        job.model = &recursion.model
        job.log_initial = &gradient[n + p + 2, 0]
        job.gradient = Model(n_states=n, order=p, largest_variance=0, intercepts=&gradient[n, 0],
                             coefficients=&gradient[n + 1, 0], variances=&gradient[n + p + 1, 0],
                             log_transition=&gradient[0, 0])
        if on_exit is not None:
            np.asarray(pulls.numbers)[0, :len(self.stop[0].numbers), 0] = on_exit
        for checkpoint in reversed(self.checkpoints):
            index = self.tape.play(checkpoint)
            with nogil:
                float_mode = flush_subnormals()
                while index > 0:
                    job.frame = self.tape.frames.frames + index
                    job.before = self.tape.frames.frames + index - 1
                    job.pulls = pulls.frames + latest
                    job.pulls_before = pulls.frames + 1 - latest
                    step = &job.frame.step
                    recursion.lay_out(job.pulls, step.n_components, step.n_unknown)
                    recursion.lay_out(job.pulls_before, max(step.n_parents, n), step.n_unknown_before)
                    clear(job.pulls_before.log_filtered, n_carried_before(job.before, step, n))
                    take_step(&job, &weights[step.slot, 0] if step.slot >= 0 else NULL)
                    if step.is_observed:
                        next_value = step.value[0]
                        horizon = step.time - reach
                    if step.slot >= 0 and step.has_lags and step.time >= horizon:
                        add_lag_moments(Design(n, p, n, &design[0, 0], &moments[0, 0]), step.value, -step.stride,
                                        next_value, &weights[step.slot, 0])
                    if step.origin == GIVEN:
                        horizon = INFINITY
                    index = index - 1
                    latest = 1 - latest
                restore_float_mode(float_mode)
        if recursion.transitions is not None:
            result[:n] = 0
        on_entry = None
        if recursion.entry is not None:
            on_entry = np.array(pulls.numbers[latest, :len(recursion.entry.numbers), 0])
        return result, on_entry, np.asarray(moments)


cdef inline Py_ssize_t n_carried_before(const Frame* before, const Step* step, Py_ssize_t n_states) noexcept nogil:
    """The size of what the frame before carries, which a step that begins a sequence does not know."""
    return (<double*>before.log_predicted - <double*>before.log_filtered if step.origin == GIVEN
            else carried_size(n_states, max(step.n_parents, n_states), step.n_unknown_before))
