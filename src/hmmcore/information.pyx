"""The two passes of Louis's identity: the observed information is the complete data's, less the variance of its score.

That score is a sum of *features* along the path. Each state has a count of each move out of it, the slopes of its
log-densities, and a count of the sequences that begin in it. Given the data the path is a Markov chain, along which

    D[i] = E[the features so far | the state is i] - E[the features so far]

is the derivative recursion. An increment d with mean m adds E[d (D + (d - m) / 2)^T], and its transpose, to the
variance. States of negligible posterior are left out, so that the cost falls as the data tells the states apart.
"""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport Buffer, Series, series_of, zeros
from hmmcore.base.layout cimport BLOCK, layout_of
from hmmcore.base.simd cimport LANES, flush_subnormals, restore_float_mode, splat, vd, vfma
from hmmcore.base.threads cimport Tasks, default_workers
from hmmcore.emissions.base cimport Block, Emission

cdef double NEGLIGIBLE = 1e-12  # a posterior probability
cdef double LEAST_PLAIN = 1e-290  # a filtered or predicted probability that has all of its digits


cdef enum:
    DEPTH = 32  # steps that a state collects, before they are added to the variance together
    WIDE_TILE = 8  # vectors
    NARROW_TILE = 2


cdef struct Terms:
    # A weighted sum of rows.
    Py_ssize_t count
    double* weights
    Py_ssize_t* starts  # of the rows, in vectors


cdef inline void add_term(Terms* terms, double weight, Py_ssize_t start, bint matters) noexcept nogil:
    terms.weights[terms.count] = weight
    terms.starts[terms.count] = start
    terms.count += matters


cdef inline void add_tile(int width, Terms terms, const vd* rows, vd* out) noexcept nogil:
    cdef vd total[WIDE_TILE]
    cdef Py_ssize_t term, k
    for k in range(width):
        total[k] = out[k]
    for term in range(terms.count):
        for k in range(width):
            total[k] = vfma(splat(terms.weights[term]), rows[terms.starts[term] + k], total[k])
    for k in range(width):
        out[k] = total[k]


cdef inline void add_sums(const Terms* sums, vd** outs, Py_ssize_t n_sums, const vd* rows,
                          Py_ssize_t n_vectors) noexcept nogil:
    """Add each sum to its own row. They take a tile of the columns together, while that is in the first cache."""
    cdef Py_ssize_t index
    cdef Py_ssize_t at = 0
    while at + WIDE_TILE <= n_vectors:
        for index in range(n_sums):
            add_tile(WIDE_TILE, sums[index], rows + at, outs[index] + at)
        at += WIDE_TILE
    while at < n_vectors:
        for index in range(n_sums):
            add_tile(NARROW_TILE, sums[index], rows + at, outs[index] + at)
        at += NARROW_TILE


cdef struct Strip:
    # Some columns of the variance, which one task works out. Its rows have `n_vectors` vectors.
    Py_ssize_t first_feature
    Py_ssize_t n_vectors
    vd* derivative  # [state]: D
    vd* halfway  # [state][slot][2]: D + (d - m) / 2 for the emission's increment, and for the move's after it
    Terms* sums
    vd** outs
    double* weights  # [state][its feature][slot]: the mean of each increment
    Py_ssize_t* n_waiting  # [state]: the slots in use
    double* emitted_mean  # m, over all features
    double* moved_mean
    double* counts  # the sum of those
    double* backward  # [next state][state]: the law of the state given the next, among those that are not negligible
    double* slopes
    double* staging
    Py_ssize_t* states  # that are not negligible at this step
    Py_ssize_t* next_states
    Py_ssize_t n_states
    Py_ssize_t n_next


cdef inline Py_ssize_t start_of(const Strip* strip, Py_ssize_t state, Py_ssize_t slot, bint of_move) noexcept nogil:
    """Of a row of `halfway`. The odd pitch spreads them over the sets of the cache."""
    return (state * DEPTH + slot) * (2 * strip.n_vectors + 1) + of_move * strip.n_vectors


cdef class ScoreVariance(Tasks):
    """Each task takes a strip of columns through all of the data, so no bit depends on how many there are."""

    cdef Emission emission
    cdef Series observations
    cdef const int64_t[::1] bounds
    cdef const double[:, ::1] transition, filtered, posterior, scales
    cdef Py_ssize_t n_states, n_own  # features of a state
    cdef Py_ssize_t n_vectors  # of a strip
    cdef Py_ssize_t n_strips
    cdef double[:, ::1] half  # of the variance, which is this and its transpose
    cdef bint has_underflowed
    cdef Strip* strips
    cdef list buffers

    cdef void* allocated(self, Py_ssize_t n_doubles) except NULL:
        cdef Buffer buffer = zeros(max(n_doubles, 1))
        self.buffers.append(buffer)
        return buffer.data

    cdef Strip new_strip(self, Py_ssize_t index) except *:
        cdef Py_ssize_t n = self.n_states
        cdef Py_ssize_t width = self.n_vectors * LANES
        cdef Py_ssize_t k
        cdef Py_ssize_t longest = max(n, <Py_ssize_t>DEPTH)
        cdef Terms* sums = <Terms*>self.allocated(self.n_own * sizeof(Terms) // sizeof(double))
        cdef double* weights = <double*>self.allocated(self.n_own * longest)
        cdef Py_ssize_t* starts = <Py_ssize_t*>self.allocated(self.n_own * longest)
        for k in range(self.n_own):
            sums[k] = Terms(count=0, weights=weights + k * longest, starts=starts + k * longest)
        return Strip(
            first_feature=index * width, n_vectors=self.n_vectors, derivative=<vd*>self.allocated(n * width),
            halfway=<vd*>self.allocated(n * DEPTH * 2 * width + n * DEPTH * LANES), sums=sums,
            outs=<vd**>self.allocated(self.n_own), weights=<double*>self.allocated(n * self.n_own * DEPTH),
            n_waiting=<Py_ssize_t*>self.allocated(n), emitted_mean=<double*>self.allocated(self.half.shape[1]),
            moved_mean=<double*>self.allocated(self.half.shape[1]), backward=<double*>self.allocated(n * n),
            counts=<double*>self.allocated(self.half.shape[1]),
            slopes=<double*>self.allocated(self.emission.parameters.size),
            staging=<double*>self.allocated(self.observations.n_columns + LANES),
            states=<Py_ssize_t*>self.allocated(n), next_states=<Py_ssize_t*>self.allocated(n), n_states=0, n_next=0)

    cdef void perform(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Strip strip = self.strips[task]
        cdef Py_ssize_t n_features = self.half.shape[0]
        cdef unsigned float_mode = flush_subnormals()
        cdef Py_ssize_t sequence, t, state, feature
        for sequence in range(self.bounds.shape[0] - 1):
            for t in range(self.bounds[sequence], self.bounds[sequence + 1]):
                self.take_step(&strip, t, t == self.bounds[sequence], t + 1 == self.bounds[sequence + 1])
                if self.has_underflowed or self.interrupted(worker, 20 + strip.n_states * self.n_own * strip.n_vectors):
                    restore_float_mode(float_mode)
                    return
        for state in range(self.n_states):
            self.add_waiting(&strip, state)
        # The rows for a move are without its own count, which has only this effect.
        for feature in range(strip.first_feature, min(strip.first_feature + strip.n_vectors * LANES, n_features)):
            self.half[feature, feature] += strip.counts[feature] / 2
        restore_float_mode(float_mode)

    cdef inline Py_ssize_t list_states(self, Py_ssize_t t, Py_ssize_t* out) noexcept nogil:
        cdef Py_ssize_t state
        cdef Py_ssize_t count = 0
        for state in range(self.n_states):
            out[count] = state
            count += self.posterior[t, state] > NEGLIGIBLE
        return count

    cdef inline void take_step(self, Strip* strip, Py_ssize_t t, bint opens, bint closes) noexcept nogil:
        cdef Py_ssize_t state
        strip.states, strip.next_states = strip.next_states, strip.states
        strip.n_states = self.list_states(t, strip.states) if opens else strip.n_next
        strip.n_next = 0 if closes else self.list_states(t + 1, strip.next_states)
        if opens or strip.n_states == 1:
            for state in strip.states[:strip.n_states]:
                memset(strip.derivative + state * strip.n_vectors, 0, strip.n_vectors * sizeof(vd))
        if strip.n_states == 1 and strip.n_next <= 1:
            return  # what is certain has no variance
        self.emission.slopes(self.observations.read(t, 1, strip.staging), strip.slopes)
        self.find_means(strip, t, opens)
        for state in strip.states[:strip.n_states]:
            self.enter(strip, state, self.posterior[t, state])
        self.move(strip)
        for state in strip.states[:strip.n_states]:
            memset(strip.emitted_mean + state * self.n_own, 0, self.n_own * sizeof(double))
            memset(strip.moved_mean + state * self.n_own, 0, self.n_states * sizeof(double))
            strip.n_waiting[state] += 1
            if strip.n_waiting[state] == DEPTH:
                self.add_waiting(strip, state)

    cdef inline void find_means(self, Strip* strip, Py_ssize_t t, bint opens) noexcept nogil:
        """Of this step's increments; and the backward law."""
        cdef Py_ssize_t a, b, k, state, following
        cdef double total
        cdef double* law
        cdef double* mean
        for state in strip.states[:strip.n_states]:
            mean = strip.emitted_mean + state * self.n_own + self.n_states
            for k in range(self.emission.n_parameters):
                if self.scales[state, k] != 0:
                    mean[k] = self.posterior[t, state] * self.scales[state, k] * (
                        strip.slopes[k * self.emission.width + state])
            mean[self.emission.n_parameters] = self.posterior[t, state] * opens
            if self.filtered[t, state] < LEAST_PLAIN:
                self.has_underflowed = True
        for b in range(strip.n_next):
            following = strip.next_states[b]
            law = strip.backward + b * self.n_states
            total = 0
            for a in range(strip.n_states):
                law[a] = self.filtered[t, strip.states[a]] * self.transition[strip.states[a], following]
                total += law[a]
            # The ways into a state that is nearly negligible may all be left out.
            total = 1 / total if total > LEAST_PLAIN else 0
            if total == 0 and self.posterior[t + 1, following] > self.n_states * NEGLIGIBLE:
                self.has_underflowed = True
            for a in range(strip.n_states):
                law[a] *= total
                law[a] *= law[a] * self.posterior[t + 1, following] > NEGLIGIBLE
                strip.moved_mean[strip.states[a] * self.n_own + following] = law[a] * self.posterior[t + 1, following]

    cdef inline void enter(self, Strip* strip, Py_ssize_t state, double posterior) noexcept nogil:
        """Fill a slot of one state."""
        cdef Py_ssize_t k, feature
        cdef Py_ssize_t slot = strip.n_waiting[state]
        cdef Py_ssize_t own = state * self.n_own
        cdef Py_ssize_t end = strip.first_feature + strip.n_vectors * LANES
        cdef const vd* derivative = strip.derivative + state * strip.n_vectors
        cdef const vd* emitted = <vd*>(strip.emitted_mean + strip.first_feature)
        cdef const vd* moved = <vd*>(strip.moved_mean + strip.first_feature)
        cdef vd* of_emission = strip.halfway + start_of(strip, state, slot, False)
        cdef vd* of_move = strip.halfway + start_of(strip, state, slot, True)
        cdef double slope
        cdef double inverse = 1 / posterior
        for k in range(strip.n_vectors):
            of_emission[k] = vfma(splat(-0.5), emitted[k], derivative[k])
            of_move[k] = vfma(splat(-0.5), moved[k], derivative[k] - emitted[k])
        for feature in range(max(own + self.n_states, strip.first_feature), min(own + self.n_own, end)):
            slope = strip.emitted_mean[feature] * inverse
            (<double*>of_emission)[feature - strip.first_feature] += slope / 2
            (<double*>of_move)[feature - strip.first_feature] += slope
        for feature in range(own, own + self.n_own):
            strip.weights[feature * DEPTH + slot] = strip.emitted_mean[feature] + strip.moved_mean[feature]

    cdef inline void move(self, Strip* strip) noexcept nogil:
        """Take D to the next step."""
        cdef Py_ssize_t a, b, k, state, feature
        cdef const vd* moved = <vd*>(strip.moved_mean + strip.first_feature)
        cdef const double* law
        cdef vd* derivative
        cdef Terms terms
        for b in range(strip.n_next):
            law = strip.backward + b * self.n_states
            derivative = strip.derivative + strip.next_states[b] * strip.n_vectors
            for k in range(strip.n_vectors):
                derivative[k] = -0.5 * moved[k]
            terms = strip.sums[b]
            terms.count = 0
            for a in range(strip.n_states):
                state = strip.states[a]
                feature = state * self.n_own + strip.next_states[b]
                add_term(&terms, law[a], start_of(strip, state, strip.n_waiting[state], True), law[a] != 0)
                if 0 <= feature - strip.first_feature < strip.n_vectors * LANES:
                    (<double*>derivative)[feature - strip.first_feature] += law[a]
                    strip.counts[feature] += strip.moved_mean[feature]
            strip.sums[b] = terms
            strip.outs[b] = derivative
        add_sums(strip.sums, strip.outs, strip.n_next, strip.halfway, strip.n_vectors)

    cdef void add_waiting(self, Strip* strip, Py_ssize_t state) noexcept nogil:
        """Add a state's slots to its rows of the variance, and free them."""
        cdef Py_ssize_t k, slot
        cdef Py_ssize_t n_sums = 0
        cdef const double* waiting
        cdef Terms terms
        for k in range(self.n_own):
            waiting = strip.weights + (state * self.n_own + k) * DEPTH
            terms = strip.sums[n_sums]
            terms.count = 0
            for slot in range(strip.n_waiting[state]):
                add_term(&terms, waiting[slot], start_of(strip, state, slot, k < self.n_states), waiting[slot] != 0)
            strip.sums[n_sums] = terms
            strip.outs[n_sums] = <vd*>&self.half[state * self.n_own + k, strip.first_feature]
            n_sums += terms.count > 0
        add_sums(strip.sums, strip.outs, n_sums, strip.halfway, strip.n_vectors)
        strip.n_waiting[state] = 0


cdef Series checked_series(Emission emission, observations, const double[:, ::1] posterior):
    cdef Series series = series_of(observations, False)
    if series.n_columns != emission.n_columns or emission.n_earlier_states:
        raise ValueError("the observations do not match the emission, or it depends on earlier states")
    if posterior is None or posterior.shape[0] != series.length or posterior.shape[1] != emission.n_states:
        raise ValueError(f"the laws must have shape ({series.length}, {emission.n_states})")
    return series


def score_variance(Emission emission not None, observations, bounds, transition, filtered, posterior, scales,
                   int workers):
    """The variance of the features given the data, or None if the filtered laws have underflowed.

    Each state has N + K + 1 features. Its slopes are multiplied by its row of `scales`, of shape (N, K).
    """
    cdef ScoreVariance tasks = ScoreVariance.__new__(ScoreVariance)
    cdef Py_ssize_t index
    cdef Py_ssize_t n = emission.n_states
    tasks.emission = emission
    tasks.observations = checked_series(emission, observations, posterior)
    checked_series(emission, observations, filtered)
    if transition.shape != (n, n) or scales.shape != (n, emission.n_parameters):
        raise ValueError("the transitions or the scales do not match the emission")
    if bounds[0] != 0 or bounds[len(bounds) - 1] != len(posterior) or (np.diff(bounds) < 0).any():
        raise ValueError("the bounds must rise from 0 to the number of observations")
    tasks.bounds = bounds
    tasks.transition = transition
    tasks.filtered = filtered
    tasks.posterior = posterior
    tasks.scales = scales
    tasks.n_states = n
    tasks.n_own = n + emission.n_parameters + 1

    cdef Py_ssize_t n_features = n * tasks.n_own
    cdef Py_ssize_t n_tiles = (n_features - 1) // (NARROW_TILE * LANES) + 1
    tasks.n_strips = max(1, min(workers or default_workers(), n_tiles // 2))
    tasks.n_vectors = ((n_tiles - 1) // tasks.n_strips + 1) * NARROW_TILE
    half = zeros(n_features * tasks.n_strips * tasks.n_vectors * LANES).array.reshape(n_features, -1)
    tasks.half = half
    tasks.buffers = []
    tasks.strips = <Strip*>tasks.allocated(tasks.n_strips * sizeof(Strip) // sizeof(double))
    for index in range(tasks.n_strips):
        tasks.strips[index] = tasks.new_strip(index)
    tasks.run(tasks.n_strips, len(posterior) * (50.0 + n_features), workers)
    return None if tasks.has_underflowed else half[:, :n_features] + half[:, :n_features].T


def weighted_statistics(Emission emission not None, observations, const double[:, ::1] posterior):
    """(S, N): the emission's sufficient statistics under a given posterior."""
    cdef Series series = checked_series(emission, observations, posterior)
    cdef Block block
    block.layout = layout_of(emission.n_states, False)
    block.n_columns = emission.n_columns
    cdef Buffer staging = zeros(BLOCK * emission.n_columns + LANES)
    cdef Buffer weights = zeros(BLOCK * block.layout.stride * LANES)
    cdef Buffer statistics = zeros(emission.n_statistics * emission.width)
    cdef Py_ssize_t index, first, t
    with nogil:
        for index in range((series.length + BLOCK - 1) // BLOCK):
            first = index * BLOCK
            block.n_steps = min(<Py_ssize_t>BLOCK, series.length - first)
            block.observed = series.read(first, block.n_steps, staging.data)
            for t in range(block.n_steps):
                memcpy(<vd*>weights.data + t * block.layout.stride, &posterior[first + t, 0],
                       emission.n_states * sizeof(double))
            emission.accumulate(block, <vd*>weights.data, statistics.data)
    return statistics.array.reshape(-1, emission.width)[:, :emission.n_states]
