"""The frame that every recursion shares: one group of pieces, run side by side a block at a time.

A first pass carries a vector along each piece. It may save a row for each step, and a second pass then carries another
vector back over those rows. The filter has only a first pass. The smoother's two are those of forward-backward, and
Viterbi's second is the backtrack.
"""

from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy

from hmmcore.base.arrays cimport series_of
from hmmcore.base.layout cimport (
    BLOCK,
    deinterleave,
    interleave,
    largest,
    layout_of,
    n_pieces,
    padded,
    per_piece,
    specialise_for,
)
from hmmcore.base.scratch cimport Carver, carve
from hmmcore.base.simd cimport LANES, flush_subnormals, lane, restore_float_mode, splat
from hmmcore.base.wide cimport MAX_FIXED_WIDE, row_of, wide_exp
from hmmcore.emissions.base cimport count_histories
from hmmcore.engine.pieces cimport (
    FIRST_IN,
    FIRST_OUT,
    GIVEN,
    OUTERMOST,
    SECOND_IN,
    SECOND_OUT,
    STEPPED,
    Seam,
    has_second_pass,
    seam_of,
)


cdef enum:
    N_SPARE_ROWS = 4
    CACHED_VECTORS = 512  # of a block's rows, for them to stay in the first cache
    SHORTEST_BLOCK = 16

# A step's rough cost, in nanoseconds.
cdef double STEP_COST_BY_LANE = 3
cdef double STEP_COST_BY_STATE = 10
cdef double DENSITY_COST = 3  # of a vector of exponentials
cdef double TERM_COST_BY_LANE = 0.16  # of a vector's multiply and add, in the chain's step
cdef double TERM_COST_BY_STATE = 0.3 if LANES == 8 else 0.2  # the weights come at a fixed number of bytes a cycle

cdef double COSTLIEST_BLOCK = 20e6  # nanoseconds, so that Ctrl-C is heard among costly steps


cdef struct Widening:
    Work* work
    int first_step


cdef void put_vector(Layout layout, WideRow row, int piece, const double* vector) noexcept nogil:
    """Set one piece's entries of a row, from N values and their N exponents."""
    cdef int i
    cdef int pitch = n_pieces(layout)
    if not layout.by_lane:
        row.mantissa[layout.n_vectors - 1] = row.exponent[layout.n_vectors - 1] = splat(0)
    for i in range(layout.n_states):
        (<double*>row.mantissa)[i * pitch + piece] = vector[i]
        (<double*>row.exponent)[i * pitch + piece] = vector[layout.n_states + i]


cdef void get_vector(Layout layout, WideRow row, int piece, double* vector) noexcept nogil:
    """Copy out one piece's entries of a row, as N values and their N exponents."""
    cdef int i
    cdef int pitch = n_pieces(layout)
    for i in range(layout.n_states):
        vector[i] = (<double*>row.mantissa)[i * pitch + piece]
        vector[layout.n_states + i] = (<double*>row.exponent)[i * pitch + piece]


cdef inline void widen(Layout layout, void* argument) noexcept nogil:
    cdef Work* work = (<Widening*>argument).work
    cdef WideRow row
    cdef WideRow rows = work.wide_density
    cdef vd* log_scales = work.wide_log_scale
    cdef vd top
    cdef int t, k
    for t in range((<Widening*>argument).first_step, work.block.n_steps):
        row = row_of(layout, rows, t)
        top = largest(layout, row.exponent)
        log_scales[t] = top
        for k in range(layout.n_vectors):
            wide_exp(row.exponent[k] - top, row, k)


cdef void widen_densities(Emission emission, Work* work, int first) noexcept nogil:
    """Fill work.wide_density and work.wide_log_scale, from step `first` of the block."""
    cdef Widening job = Widening(work, first)
    emission.log_density(work.block, work.wide_density.exponent)
    specialise_for(False, MAX_FIXED_WIDE, widen, work.block.layout, &job)


cdef inline int block_length(Layout layout) noexcept nogil:
    """Fewer steps than BLOCK if their rows would not stay in the first cache."""
    return min(<int>BLOCK, max(<int>SHORTEST_BLOCK, CACHED_VECTORS // layout.stride // 8 * 8))


cdef inline void begin_second(Recursion recursion, Work* work, int piece, const double* vector) noexcept nogil:
    if recursion.passes is None:
        put_vector(work.block.layout, work.second_vector, piece, vector)
    else:
        recursion.passes.put_second(work, vector)


cdef inline void record_seam(Recursion recursion, const Work* work, int piece, Seam seam) noexcept nogil:
    if work.pieces[piece].seams == NULL:
        return
    cdef double* vector = seam_of(work.pieces + piece, seam, recursion.n_carried)
    if seam in (FIRST_IN, FIRST_OUT):
        recursion.get_first(work, piece, vector)
    elif recursion.passes is None:
        get_vector(work.block.layout, work.second_vector, piece, vector)
    else:
        recursion.passes.get_second(work, vector)


cdef void store_by_state(Layout layout, Py_ssize_t n_steps, Py_ssize_t n_states, const vd* rows,
                         double** targets) noexcept nogil:
    """From laws of the histories, write each piece's laws of the present state."""
    cdef Py_ssize_t t, state, earlier, p
    cdef vd total
    for t in range(n_steps):
        for state in range(n_states):
            total = splat(0)
            for earlier in range(layout.n_states // n_states):
                total += per_piece(layout, <const double*>(rows + t * layout.stride), earlier * n_states + state)
            for p in range(n_pieces(layout)):
                targets[p][t * n_states + state] = min(lane(total, p), 1.0)


cdef inline WideRow carve_wide_row(Carver* carver, Py_ssize_t n_vectors) noexcept nogil:
    cdef WideRow row
    row.mantissa = carve(carver, n_vectors)
    row.exponent = carve(carver, n_vectors)
    return row


cdef class Passes:
    """The steps of a recursion, for a chain whose memory is more than a number for each state.

    Its vectors have 2 Chain.n_carried doubles, in any form. A group is one piece, with its rows by state. Pieces,
    seams, threads and streams work as for any other chain, but no plan computes a seam.
    """

    cdef Py_ssize_t scratch_size(self, Py_ssize_t n_saved) noexcept nogil:
        """The doubles that work.own needs, to save this many steps."""
        return 0

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        """Lay out work.own, and begin the first pass."""

    cdef void get_first(self, const Work* work, double* vector) noexcept nogil:
        pass

    cdef void put_second(self, Work* work, const double* vector) noexcept nogil:
        """Begin the second pass, where the first has ended."""

    cdef void get_second(self, const Work* work, double* vector) noexcept nogil:
        pass

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        return False

    cdef bint second_passes_agree(self, const double* left, const double* right) noexcept nogil:
        return False

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        """The first pass over a block. The laws are wide rows, from the first of work.saved.filtered and predicted."""

    cdef void retreat(self, Work* work) noexcept nogil:
        """The second pass over a block. It fills work.posterior and adds the chain's statistics; or fills work.path
        and adds its log-probability."""


cdef class Recursion:
    """Shared by the threads of one call, and unchanged while they run."""

    cdef int bind(self, Chain chain, Emission emission, observations) except -1:
        """Take a model and its data. A subclass also sets its entries and closings here."""
        if chain is None or emission is None:
            raise TypeError("a recursion needs a chain and an emission")
        self.chain = chain
        self.emission = emission
        self.n_states = chain.n_states
        self.n_carried = chain.n_carried
        self.n_shown = emission.n_states
        self.observations = series_of(observations, False)
        self.effort = 1
        self.overlap_margin = 1.5
        if count_histories(emission) != chain.n_states:
            raise ValueError(f"the emission has {count_histories(emission)} states, but the chain has {chain.n_states}")
        if self.observations.n_columns != row_width(chain, emission):
            raise ValueError(
                f"the observations have {self.observations.n_columns} columns, not {row_width(chain, emission)}")
        self.use_transition(chain.kernel)
        return self.transition.check_length(self.observations.length)

    cdef int prepare(self, bint by_lane) except -1:
        """Make whatever tables this layout needs, while the GIL is held."""
        return 0

    cdef void first_pass(self, Work* work) noexcept nogil:
        """Advance work.first_vector over work.block, and fill work.saved if work.saves_rows."""

    cdef void second_pass(self, Work* work) noexcept nogil:
        """Take work.second_vector back over the saved rows of work.block."""

    cdef void put_first(self, Work* work, int piece, const double* vector) noexcept nogil:
        """Begin one piece's first pass. A subclass that carries more than a row overrides this and the next."""
        if self.passes is None:
            put_vector(work.block.layout, work.first_vector, piece, vector)
        else:
            self.passes.put_first(work, vector)

    cdef void get_first(self, const Work* work, int piece, double* vector) noexcept nogil:
        if self.passes is None:
            get_vector(work.block.layout, work.first_vector, piece, vector)
        else:
            self.passes.get_first(work, vector)

    cdef bint first_passes_agree(self, const double* left, const double* right) noexcept nogil:
        """Whether a first pass would go on alike from these two vectors."""
        return False

    cdef double bits_apart(self, const double* left, const double* right) noexcept nogil:
        """How often the gap between two first passes must yet be halved; or infinity, unless it closes steadily."""
        return INFINITY

    cdef bint second_passes_agree(self, const double* left, const double* right, const double* first) noexcept nogil:
        """Whether a second pass would go on alike from two vectors. `first` is the first pass's at the same seam."""
        return False

    cdef Edge open_second_pass(self, Edge closing, double* vector) except *:
        """Write the weights that a closing gives the states to `vector`, and return it as a transfer pass's entry."""
        memcpy(vector, closing.vector, 2 * self.n_states * sizeof(double))
        return Edge(STEPPED if closing.mark == OUTERMOST else GIVEN, vector)

    cdef void share_inputs(self, Recursion other) noexcept:
        """Take the model and the data of another recursion, in place of bind()."""
        self.chain = other.chain
        self.emission = other.emission
        self.observations = other.observations
        self.n_states = other.n_states
        self.n_carried = other.n_carried
        self.use_transition(other.transition)

    cdef void use_transition(self, Transition transition) noexcept:
        """Run on these transitions. Their cost is worked out here, since every group of short sequences asks for it."""
        cdef Layout by_state = layout_of(self.n_states, False)
        cdef Layout by_lane = layout_of(self.n_states, True)
        self.transition = transition
        self.filter_costs[False] = (STEP_COST_BY_STATE + DENSITY_COST * by_state.n_vectors * self.emission.cost
                                    + TERM_COST_BY_STATE * transition.cost(by_state))
        self.filter_costs[True] = (STEP_COST_BY_LANE + DENSITY_COST * by_lane.n_vectors * self.emission.cost
                                   + TERM_COST_BY_LANE * transition.cost(by_lane))

    cdef void use_passes(self, Passes passes) noexcept:
        self.passes = passes
        if passes is not None:
            self.filter_costs[False] = passes.cost + DENSITY_COST * self.emission.cost * self.emission.width / LANES
            self.filter_costs[True] = self.filter_costs[False]

    cdef double step_cost(self, bint by_lane) noexcept nogil:
        """Rough nanoseconds for one step of a group. Plans rest on it, so it must depend on the input alone."""
        return self.effort * self.filter_costs[by_lane]

    cdef Py_ssize_t saved_bytes(self, bint by_lane) noexcept nogil:
        """What one step of a group saves for the second pass, in plain numbers."""
        if not has_two_passes(self):
            return 0
        if self.passes is not None:
            return self.passes.saved_bytes
        return 2 * layout_of(self.n_states, by_lane).stride * sizeof(vd)

    cdef Py_ssize_t staging_size(self) noexcept nogil:
        """The doubles that one lane's block of observations may take."""
        return BLOCK * self.observations.n_columns + LANES

    cdef Py_ssize_t arrange(self, Work* work, bint by_lane, Py_ssize_t n_steps, double* scratch) noexcept nogil:
        """Lay `work` out in `scratch` (NULL to measure), with room to save `n_steps`. Returns the doubles used."""
        cdef Layout layout = layout_of(self.n_states, by_lane)
        cdef Carver carver = Carver(scratch, 0)
        cdef Py_ssize_t row = layout.stride
        work.block.layout = layout
        work.block.n_columns = self.observations.n_columns
        work.transitions.series = <void*>self.observations
        work.transitions.opens = False
        work.is_returning = False
        work.transitions.layout = layout
        work.transitions.transition = <void*>self.transition
        work.first_vector = carve_wide_row(&carver, row)
        work.second_vector = carve_wide_row(&carver, row)
        work.log_prob = <LaneLogProbs*>carve(&carver, sizeof(LaneLogProbs) // sizeof(vd))
        work.spare = carve(&carver, N_SPARE_ROWS * row)
        work.log_scale = carve(&carver, BLOCK)
        work.density = carve(&carver, BLOCK * row)
        work.log_density = carve(&carver, BLOCK * row)
        work.wide_density.mantissa = carve(&carver, BLOCK * row)
        work.wide_log_scale = carve(&carver, BLOCK)
        work.log_factor = carve(&carver, BLOCK)
        work.normaliser = carve(&carver, BLOCK)
        work.path = carve(&carver, BLOCK if self.maximises else 0)
        work.interleaved = <double*>carve(&carver, self.staging_size() if by_lane else 0)
        work.staging = <double*>carve(&carver, self.staging_size() * n_pieces(layout) // LANES)
        work.extra = <double*>carve(&carver, padded(self.n_extra) // LANES)
        work.transitions.rows = carve(&carver, self.transition.scratch_size(layout))

        cdef SavedRows* saved = &work.saved
        saved.length = max(n_steps, <Py_ssize_t>BLOCK)
        cdef Py_ssize_t n_saved = saved.length * row + 1
        if self.passes is not None:
            n_saved = BLOCK * row + 1
            work.own = <double*>carve(&carver, padded(self.passes.scratch_size(saved.length)) // LANES)
        saved.is_wide = <char*>carve(&carver, saved.length // <Py_ssize_t>sizeof(vd) + 1)
        saved.filtered.mantissa = carve(&carver, n_saved)
        saved.predicted.mantissa = carve(&carver, n_saved)
        saved.best_scores = carve(&carver, saved.length if self.maximises and self.passes is None else 0)
        saved.filtered.exponent = carve(&carver, n_saved if self.saves_wide_rows else 0)
        saved.predicted.exponent = carve(&carver, n_saved if self.saves_wide_rows else 0)

        # Whatever is never needed at the same time shares memory, so that more stays in cache.
        work.wide_density.exponent = work.log_density
        work.discarded = <double*>work.log_density
        work.posterior = work.density
        work.scores = work.density
        saved.scaled_density = saved.predicted
        saved.scores = saved.filtered.mantissa
        saved.log_density = saved.predicted.mantissa
        return carver.used

    cdef Py_ssize_t first_time(self, const Work* work, int piece) noexcept nogil:
        """The earliest time in the block. A block's rows are in order of time, whichever way a pass runs."""
        cdef Py_ssize_t position = work.pieces[piece].start + work.step
        return -position - work.block.n_steps if self.runs_backward else position

    cdef void view_chain(self, Work* work, Semiring semiring, Direction direction, int shift,
                         Matrix* out) noexcept nogil:
        """Set work.transitions and `out` for the block. Its step t uses the matrix that leads into step t + shift."""
        cdef int p
        work.transitions.n_steps = work.block.n_steps
        for p in range(n_pieces(work.block.layout)):
            work.transitions.times[p] = Recursion.first_time(self, work, min(p, work.n_pieces - 1)) + shift
        self.transition.view(&work.transitions, semiring, direction, out)

    cdef void load(self, Work* work) noexcept nogil:
        """Point the block at its observations.

        An idle lane gets missing ones. Under a mixing chain, which can explain any, it gets a busy lane's instead: with
        none, no state could be pruned.
        """
        cdef const double* rows[LANES]
        cdef const double* busy = NULL
        cdef double* staging
        cdef int p
        cdef int n_steps = work.block.n_steps
        cdef bint goes_back = self.runs_backward != work.is_returning
        cdef Py_ssize_t i, first
        cdef Py_ssize_t size = n_steps * self.observations.n_columns
        cdef Piece* piece
        for p in range(n_pieces(work.block.layout)):
            piece = work.pieces + min(p, work.n_pieces - 1)
            rows[p] = NULL
            if p < work.n_pieces and -piece.burn_in <= work.step < piece.length + piece.look_ahead:
                first = self.first_time(work, p)
                busy = self.observations.read(first, n_steps, work.staging + p * self.staging_size())
                rows[p] = busy
                self.observations.read_ahead(first + (-n_steps if goes_back else n_steps), n_steps)
        for p in range(n_pieces(work.block.layout)):
            if rows[p] != NULL:
                continue
            if busy != NULL and self.transition.is_mixing:
                rows[p] = busy
            else:
                staging = work.staging + p * self.staging_size()
                for i in range(size):
                    staging[i] = NAN
                rows[p] = staging
        if work.block.layout.by_lane:
            interleave(rows, size, <vd*>work.interleaved)
            work.block.observed = work.interleaved
        else:
            work.block.observed = rows[0]

    cdef void store(self, const Work* work, const vd* rows, double* out) noexcept nogil:
        """Copy the block's rows into `out`, of shape (T, N). Overwrites work.discarded."""
        cdef Layout layout = work.block.layout
        cdef Py_ssize_t t, k
        cdef Py_ssize_t n = self.n_shown
        cdef Py_ssize_t n_steps = work.block.n_steps
        cdef double* targets[LANES]
        cdef int p
        for p in range(n_pieces(layout)):
            targets[p] = out + self.first_time(work, p) * n if in_body(work, p) else work.discarded
        if n < self.n_states:
            store_by_state(layout, n_steps, n, rows, targets)
        elif layout.by_lane and layout.stride == n:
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
        """Run work.pieces. All have a second pass or none does, and all burn-ins that are not zero are equal."""
        cdef Layout layout = work.block.layout
        cdef unsigned float_mode = flush_subnormals()
        cdef Py_ssize_t burn_in = 0
        cdef Py_ssize_t end = 0
        cdef Piece* piece
        cdef int p
        for p in range(work.n_pieces):
            piece = work.pieces + p
            burn_in = max(burn_in, piece.burn_in)
            end = max(end, piece.length + piece.look_ahead)
        work.tasks = <void*>tasks

        if burn_in > 0 or work.n_pieces < n_pieces(layout):
            for p in range(n_pieces(layout)):
                self.put_first(work, p, self.guessed_entry.vector)
        work.step = -burn_in
        work.saves_rows = False
        work.first_is_wide = True
        work.log_prob[0] = LaneLogProbs(total=splat(0), error=splat(0), product=splat(1), exponent=splat(0))
        if burn_in > 0:
            self.run_first_pass(work, 0, tasks, worker)

        for p in range(work.n_pieces):
            piece = work.pieces + p
            if self.has_opening and piece.entry.mark == OUTERMOST:
                self.chain.open_at(self.observations, piece.start, <double*>work.spare)
                self.put_first(work, p, <double*>work.spare)
            elif piece.burn_in == 0:
                self.put_first(work, p, piece.entry.vector)
            record_seam(self, work, p, FIRST_IN)
            put_log_prob(work.log_prob, p, piece.log_prob)
        work.saves_rows = has_second_pass(work.pieces)
        work.first_is_wide = True
        if self.run_first_pass(work, end, tasks, worker) and work.saves_rows:
            self.run_second_pass(work, tasks, worker)
        restore_float_mode(float_mode)

    cdef bint run_first_pass(self, Work* work, Py_ssize_t end, Tasks tasks, int worker) noexcept nogil:
        """Go up to step `end`, breaking the blocks wherever a piece or its look-ahead ends. False if interrupted."""
        cdef double cost = self.step_cost(work.block.layout.by_lane)
        cdef Py_ssize_t stop
        cdef Py_ssize_t block = block_length(work.block.layout)
        cdef Piece* piece
        cdef int p
        block = <Py_ssize_t>max(1.0, min(COSTLIEST_BLOCK / cost, <double>block))
        while work.step < end:
            stop = min(work.step + block, end)
            for p in range(work.n_pieces):
                piece = work.pieces + p
                if work.step < piece.length:
                    stop = min(stop, piece.length)
                elif work.step < piece.length + piece.look_ahead:
                    stop = min(stop, piece.length + piece.look_ahead)
            work.block.n_steps = stop - work.step
            self.load(work)
            self.first_pass(work)
            work.step = stop
            for p in range(work.n_pieces):
                if work.pieces[p].length == stop:
                    record_seam(self, work, p, FIRST_OUT)
                    work.pieces[p].log_prob = get_log_prob(work.log_prob, p)
            if tasks.interrupted(worker, work.block.n_steps * cost):
                return False
        return True

    cdef void run_second_pass(self, Work* work, Tasks tasks, int worker) noexcept nogil:
        """Go back to step 0. Each piece joins in where its look-ahead ends."""
        cdef Layout layout = work.block.layout
        cdef double cost = self.step_cost(layout.by_lane)
        cdef Py_ssize_t stop, end
        cdef Py_ssize_t block = block_length(layout)
        cdef Piece* piece
        cdef int p
        for p in range(n_pieces(layout)):
            if p >= work.n_pieces or work.pieces[p].length + work.pieces[p].look_ahead < work.step:
                begin_second(self, work, p, self.guessed_closing.vector)
        work.is_returning = True
        while work.step > 0:
            stop = max(work.step - block, 0)
            for p in range(work.n_pieces):
                piece = work.pieces + p
                end = piece.length + piece.look_ahead
                if end == work.step:
                    begin_second(self, work, p, piece.closing.vector)
                    work.second_is_wide = True
                if piece.length == work.step:
                    record_seam(self, work, p, SECOND_IN)
                if end < work.step:
                    stop = max(stop, end)
                elif piece.length < work.step:
                    stop = max(stop, piece.length)
            work.block.n_steps = work.step - stop
            work.step = stop
            self.second_pass(work)
            if tasks.interrupted(worker, work.block.n_steps * cost):
                return
        for p in range(work.n_pieces):
            record_seam(self, work, p, SECOND_OUT)
