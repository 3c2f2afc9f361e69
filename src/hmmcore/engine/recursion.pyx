"""The frame that every recursion shares: one group of pieces, run side by side a block at a time.

A recursion *sweeps* along a piece, carrying a vector and leaving a trail, and may then *trace* back over that
trail, carrying another. The filter is a sweep alone; the smoother and Viterbi are a sweep and a trace.
"""

from libc.math cimport NAN
from libc.string cimport memcpy, memset

from hmmcore.base.arrays cimport series_of
from hmmcore.base.layout cimport BLOCK, deinterleave, interleave, largest, layout_of, n_pieces, padded, specialise_for
from hmmcore.base.simd cimport LANES, flush_subnormals, restore_float_mode, splat
from hmmcore.base.wide cimport MAX_FIXED_WIDE, row_of, wide_exp


cdef enum:
    CACHED_VECTORS = 512


cdef void put_vector(Layout layout, WideRow row, int piece, const double* vector) noexcept nogil:
    cdef int i, pitch = n_pieces(layout)
    if not layout.by_lane:
        row.mantissa[layout.n_vectors - 1] = row.exponent[layout.n_vectors - 1] = splat(0)
    for i in range(layout.n_states):
        (<double*>row.mantissa)[i * pitch + piece] = vector[i]
        (<double*>row.exponent)[i * pitch + piece] = vector[layout.n_states + i]


cdef void get_vector(Layout layout, WideRow row, int piece, double* vector) noexcept nogil:
    cdef int i, pitch = n_pieces(layout)
    for i in range(layout.n_states):
        vector[i] = (<double*>row.mantissa)[i * pitch + piece]
        vector[layout.n_states + i] = (<double*>row.exponent)[i * pitch + piece]


cdef struct Widening:
    Work* work
    int first


cdef inline void widen(Layout layout, void* argument) noexcept nogil:
    cdef Work* work = (<Widening*>argument).work
    cdef WideRow rows = work.wide_density, row
    cdef vd* log_scales = work.wide_log_scale
    cdef vd top
    cdef int t, k
    for t in range((<Widening*>argument).first, work.block.n_steps):
        row = row_of(layout, rows, t)
        log_scales[t] = top = largest(layout, row.exponent)
        for k in range(layout.n_vectors):
            wide_exp(row.exponent[k] - top, row, k)


cdef void widen_densities(Emission emission, Work* work, int first) noexcept nogil:
    """Fill work.wide_density and work.wide_log_scale, from step `first` of the block."""
    cdef Widening job = Widening(work, first)
    emission.log_density(work.block, work.wide_density.exponent)
    specialise_for(False, MAX_FIXED_WIDE, widen, work.block.layout, &job)


cdef inline int block_length(Layout layout) noexcept nogil:
    """Fewer steps if their rows would not stay in the first cache."""
    return min(<int>BLOCK, max(16, CACHED_VECTORS // layout.stride // 8 * 8))


cdef inline void record(const Work* work, WideRow row, int piece, Seam seam) noexcept nogil:
    cdef double* seams = work.pieces[piece].seams
    if seams != NULL:
        get_vector(work.block.layout, row, piece, seams + <int>seam * 2 * work.block.layout.n_states)


cdef inline vd* carve(double* scratch, Py_ssize_t* used, Py_ssize_t n_vectors) noexcept nogil:
    used[0] += n_vectors * LANES
    return <vd*>(scratch + used[0]) - n_vectors if scratch != NULL else NULL


cdef class Recursion:
    """Shared by the threads of one call, and unchanged while they run."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        if chain is None or emission is None:
            raise TypeError("a recursion needs a chain and an emission")
        self.chain, self.emission, self.n_states = chain, emission, chain.n_states
        self.observations = series_of(observations, False)
        self.effort, self.overlap_margin = 1, 1.5
        if emission.n_states != chain.n_states:
            raise ValueError(f"the emission has {emission.n_states} states, but the chain has {chain.n_states}")
        if self.observations.n_columns != emission.n_columns:
            raise ValueError(f"the observations have {self.observations.n_columns} columns, not {emission.n_columns}")
        if chain.varies and chain.steps.shape[0] < self.observations.length:
            raise ValueError(f"transitions has {chain.steps.shape[0]} steps, not {self.observations.length}")
        return 0

    cdef int prepare(self, bint by_lane) except -1:
        """Make whatever tables this layout needs, while the GIL is held."""
        return 0

    cdef void first_pass(self, Work* work) noexcept nogil:
        """Advance work.first_vector over work.block."""

    cdef void second_pass(self, Work* work) noexcept nogil:
        """Take work.second_vector back over the trail of work.block."""

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        return False

    cdef bint second_passes_agree(self, const double* left, const double* right, const double* weights) noexcept nogil:
        return False

    cdef const Matrix* stepping(self, bint backward, bint by_lane) except NULL:
        """The chain's step, forward or backward in time, in this recursion's numbers."""
        raise NotImplementedError

    cdef bint open_second_pass(self, const double* closing, double* vector) except -1:
        """What a trace that has this closing weighs the states by. True if no step of the chain comes between."""
        memcpy(vector, closing, 2 * self.n_states * sizeof(double))
        return closing == self.final_closing

    cdef double step_cost(self, bint by_lane) noexcept nogil:
        """Rough nanoseconds for one step of a group. Plans rest on it, so it must depend on the input alone."""
        cdef double n_vectors = layout_of(self.n_states, by_lane).n_vectors
        cdef double n_terms = min(self.n_states * n_vectors, 8.0 * self.chain.n_nonzero)
        if self.chain.varies:
            n_terms = 4.0 * self.chain.n_nonzero * (4 if by_lane else 1)
        if by_lane:
            return self.effort * (3 + 3 * n_vectors * self.emission.cost + 0.16 * n_terms)
        return self.effort * (10 + 3 * n_vectors * self.emission.cost + 0.3 * n_terms)

    cdef Py_ssize_t saved_bytes(self, bint by_lane) noexcept nogil:
        """Bytes of trail that a step of a group leaves, in plain numbers."""
        return 2 * layout_of(self.n_states, by_lane).stride * sizeof(vd) if self.final_closing != NULL else 0

    cdef Py_ssize_t staging_size(self) noexcept nogil:
        return BLOCK * self.observations.n_columns + LANES

    cdef Py_ssize_t arrange(self, Work* work, bint by_lane, Py_ssize_t n_steps, double* scratch) noexcept nogil:
        """Lay `work` out in `scratch` (NULL to measure) with a trail of `n_steps`. Returns the doubles used."""
        cdef Layout layout = layout_of(self.n_states, by_lane)
        cdef Py_ssize_t used = 0, row = layout.stride
        n_steps = max(n_steps, <Py_ssize_t>BLOCK)
        cdef Py_ssize_t trail = n_steps * row + 1, wide_trail = trail if self.saves_wide_rows else 0
        work.block.layout, work.block.n_columns, work.saved.length = layout, self.emission.n_columns, n_steps
        work.first_vector = WideRow(carve(scratch, &used, row), carve(scratch, &used, row))
        work.second_vector = WideRow(carve(scratch, &used, row), carve(scratch, &used, row))
        work.log_prob = carve(scratch, &used, 4)
        work.spare = carve(scratch, &used, 4 * row)
        work.log_scale = carve(scratch, &used, BLOCK)
        work.density = carve(scratch, &used, BLOCK * row)
        work.log_density = carve(scratch, &used, BLOCK * row)
        work.wide_density = WideRow(carve(scratch, &used, BLOCK * row), work.log_density)
        work.wide_log_scale = carve(scratch, &used, BLOCK)
        work.interleaved = <double*>carve(scratch, &used, by_lane * self.staging_size())
        work.staging = <double*>carve(scratch, &used, self.staging_size() * n_pieces(layout) // LANES)
        work.extra = <double*>carve(scratch, &used, padded(self.n_extra) // LANES)
        work.varying.rows = carve(scratch, &used, 2 * self.n_states * row * self.chain.varies)
        work.saved.is_wide = <char*>carve(scratch, &used, n_steps // <Py_ssize_t>sizeof(vd) + 1)
        work.saved.filtered.mantissa, work.saved.predicted.mantissa = carve(scratch, &used, trail), carve(scratch, &used, trail)
        work.saved.best_scores = carve(scratch, &used, n_steps * self.maximises)
        work.saved.filtered.exponent = carve(scratch, &used, wide_trail)
        work.saved.predicted.exponent = carve(scratch, &used, wide_trail)
        work.saved.scaled_density = work.saved.predicted
        work.saved.scores = work.saved.filtered.mantissa
        work.saved.log_density = work.saved.predicted.mantissa
        work.posterior = work.scores = work.density
        work.discarded = <double*>work.log_density
        work.path = carve(scratch, &used, BLOCK * self.maximises)
        work.path_log_prob = carve(scratch, &used, self.maximises)
        return used

    cdef Piece whole(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """The piece that is the whole sequence of times first to end - 1."""
        return Piece(-end if self.runs_backward else first, end - first, 0, 0, self.start_entry, self.final_closing,
                     NULL, LogProb(0, 0, 1, 0))

    cdef Py_ssize_t first_time(self, const Work* work, int piece) noexcept nogil:
        """The earliest time in the block. Blocks and their trails are in order of time, whichever way a sweep runs."""
        cdef Py_ssize_t position = work.pieces[piece].start + work.step
        return -position - work.block.n_steps if self.runs_backward else position

    cdef Matrix matrix_for(self, Work* work, const Matrix* packed, int shift, bint transposed) noexcept nogil:
        """The block's view of the chain. If that varies, step t uses the matrix that leads into step t + shift."""
        cdef Matrix matrix
        cdef int p
        if not self.chain.varies:
            return packed[0]
        work.varying.values, work.varying.last = &self.chain.steps[0, 0, 0], self.chain.steps.shape[0] - 1
        for p in range(n_pieces(work.block.layout)):
            work.varying.times[p] = self.first_time(work, min(p, work.n_pieces - 1)) + shift
        memset(&matrix, 0, sizeof(Matrix))
        matrix.layout, matrix.varying, matrix.transposed = work.block.layout, &work.varying, transposed
        return matrix

    cdef void load(self, Work* work) noexcept nogil:
        """Point the block at its observations.

        An idle lane gets missing ones. Under a mixing chain, which can explain any, it gets a busy lane's instead: with
        none, no state could be pruned.
        """
        cdef const double* rows[LANES]
        cdef const double* busy = NULL
        cdef double* staging
        cdef int p, n_steps = work.block.n_steps
        cdef Py_ssize_t i, first, size = n_steps * self.observations.n_columns
        cdef Piece* piece
        for p in range(n_pieces(work.block.layout)):
            piece = work.pieces + min(p, work.n_pieces - 1)
            rows[p] = NULL
            if p < work.n_pieces and -piece.burn_in <= work.step < piece.length + piece.look_ahead:
                first = self.first_time(work, p)
                rows[p] = busy = self.observations.read(first, n_steps, work.staging + p * self.staging_size())
                self.observations.read_ahead(first + (-n_steps if self.runs_backward else n_steps), n_steps)
        for p in range(n_pieces(work.block.layout)):
            if rows[p] == NULL and busy != NULL and self.chain.is_mixing:
                rows[p] = busy
            elif rows[p] == NULL:
                rows[p] = staging = work.staging + p * self.staging_size()
                for i in range(size):
                    staging[i] = NAN
        work.block.observed = rows[0]
        if work.block.layout.by_lane:
            interleave(rows, size, <vd*>work.interleaved)
            work.block.observed = work.interleaved

    cdef void store(self, const Work* work, const vd* rows, double* out) noexcept nogil:
        """Copy the block's rows into `out`, of shape (T, N). Overwrites work.log_density."""
        cdef Layout layout = work.block.layout
        cdef Py_ssize_t t, k, n = self.n_states, n_steps = work.block.n_steps
        cdef double* targets[LANES]
        cdef int p
        for p in range(n_pieces(layout)):
            targets[p] = out + self.first_time(work, p) * n if in_body(work, p) else work.discarded
        if layout.by_lane and layout.stride == n:
            deinterleave(rows, n_steps * n, targets, 0)
        elif layout.by_lane:
            for t in range(n_steps):
                deinterleave(rows + t * layout.stride, n, targets, t * n)
        elif in_body(work, 0):
            for t in range(n_steps):
                # A row's padding may spill into the rows after it, but not out of the block.
                if t * n + layout.n_vectors * LANES <= n_steps * n:
                    for k in range(layout.n_vectors):
                        (<vd*>(targets[0] + t * n))[k] = rows[t * layout.stride + k]
                else:
                    memcpy(targets[0] + t * n, rows + t * layout.stride, n * sizeof(double))

    cdef void run(self, Work* work, Tasks tasks, int worker) noexcept nogil:
        """Run work.pieces. All have a closing or none does, and all leads that are not zero are equal."""
        cdef Layout layout = work.block.layout
        cdef unsigned float_mode = flush_subnormals()
        cdef Py_ssize_t lead = 0, end = 0
        cdef Piece* piece
        cdef int p, field
        for p in range(work.n_pieces):
            piece = work.pieces + p
            lead, end = max(lead, piece.burn_in), max(end, piece.length + piece.look_ahead)
        if lead > 0 or work.n_pieces < n_pieces(layout):
            for p in range(n_pieces(layout)):
                put_vector(layout, work.first_vector, p, self.guessed_entry)
        work.tasks = <void*>tasks
        work.step, work.saves_rows, work.first_is_wide = -lead, False, True
        for field in range(4):
            work.log_prob[field] = splat(1)
        self.run_first_pass(work, 0, tasks, worker)

        for p in range(work.n_pieces):
            piece = work.pieces + p
            if piece.burn_in == 0:
                put_vector(layout, work.first_vector, p, piece.entry)
            record(work, work.first_vector, p, FIRST_IN)
            for field in range(4):
                (<double*>(work.log_prob + field))[p] = (<double*>&piece.log_prob)[field]
        work.saves_rows, work.first_is_wide = work.pieces.closing != NULL, True
        if self.run_first_pass(work, end, tasks, worker) and work.saves_rows:
            self.run_second_pass(work, tasks, worker)
        restore_float_mode(float_mode)

    cdef bint run_first_pass(self, Work* work, Py_ssize_t end, Tasks tasks, int worker) noexcept nogil:
        """Sweep up to step `end`, breaking the blocks wherever a piece or its tail ends. False if interrupted."""
        cdef double cost = self.step_cost(work.block.layout.by_lane)
        cdef Py_ssize_t stop, block = block_length(work.block.layout)
        cdef Piece* piece
        cdef int p, field
        block = <Py_ssize_t>max(1.0, min(20e6 / cost, <double>block))  # so that Ctrl-C is heard among costly steps
        while work.step < end:
            stop = min(work.step + block, end)
            for p in range(work.n_pieces):
                piece = work.pieces + p
                if work.step < piece.length + piece.look_ahead:
                    stop = min(stop, piece.length + (piece.look_ahead if work.step >= piece.length else 0))
            work.block.n_steps = stop - work.step
            self.load(work)
            self.first_pass(work)
            work.step = stop
            for p in range(work.n_pieces):
                if work.pieces[p].length == stop:
                    record(work, work.first_vector, p, FIRST_OUT)
                    for field in range(4):
                        (<double*>&work.pieces[p].log_prob)[field] = (<double*>(work.log_prob + field))[p]
            if tasks.interrupted(worker, work.block.n_steps * cost):
                return False
        return True

    cdef void run_second_pass(self, Work* work, Tasks tasks, int worker) noexcept nogil:
        cdef Layout layout = work.block.layout
        cdef double cost = self.step_cost(layout.by_lane)
        cdef Py_ssize_t stop, end, block = block_length(layout)
        cdef Piece* piece
        cdef int p
        for p in range(n_pieces(layout)):
            if p >= work.n_pieces or work.pieces[p].length + work.pieces[p].look_ahead < work.step:
                put_vector(layout, work.second_vector, p, self.guessed_closing)
        while work.step > 0:
            stop = max(work.step - block, 0)
            for p in range(work.n_pieces):
                piece = work.pieces + p
                end = piece.length + piece.look_ahead
                if end == work.step:
                    put_vector(layout, work.second_vector, p, piece.closing)
                    work.second_is_wide = True
                if piece.length == work.step:
                    record(work, work.second_vector, p, SECOND_IN)
                if piece.length < work.step:
                    stop = max(stop, end if end < work.step else piece.length)
            work.block.n_steps, work.step = work.step - stop, stop
            self.second_pass(work)
            if tasks.interrupted(worker, work.block.n_steps * cost):
                return
        for p in range(work.n_pieces):
            record(work, work.second_vector, p, SECOND_OUT)
