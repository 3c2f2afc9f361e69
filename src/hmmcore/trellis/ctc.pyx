"""Viterbi's recursion on the graph of CTC forced alignment, with the same ties as hmmcore.viterbi.

Blank j stands before token j, and one more follows the last. From the last frame to the first, with B and K the best
scores of the future from each blank and each token:

    B[j] = e[blank] + max(B'[j], K'[j])        K[j] = e[token j] + max(K'[j], X'[j + 1])

X[j] is max(B[j], K[j]), or B[j] alone if token j repeats the one before. The two comparisons are the back-pointers.
A vector of tokens stays in registers for a tile of LANES frames, whose scores one transposition gives it. Tokens that
cannot be reached yet, or leave too few frames for the rest, are passed over.
"""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from hmmcore.base.simd cimport (
    LANES,
    LOWEST,
    add_beside,
    all_less,
    first_lane,
    lane,
    lanes_less,
    next_lanes,
    splat,
    transpose,
    vd,
    vmax,
)
from hmmcore.base.tables cimport on_grid
from hmmcore.trellis.path_tasks cimport LEAST_EXACT_SCORE, PathTasks
from hmmcore.trellis.scores cimport Scores, length_of, memory_of, row_at, score_at


cdef enum:
    ABREAST = 4  # vectors that go through a tile together, so that none waits for its own last frame

cdef double MOST_BYTES = 2.0 ** 34  # of back-pointers
cdef double FRAME_COST = 10  # nanoseconds
cdef double TOKEN_COST = 0.2  # at each frame

cdef object ndarray = np.ndarray
cdef object ascontiguousarray = np.ascontiguousarray
cdef object INT64 = np.dtype(np.int64)
cdef object FLOAT32 = np.dtype(np.float32)
cdef object FLOAT64 = np.dtype(np.float64)


cdef struct Pointers:
    # For one vector of tokens in one tile: a byte for each frame, with a bit for each token.
    uint8_t leaves_blank[LANES]
    uint8_t leaves_token[LANES]

cdef struct Utterance:
    Py_ssize_t n_frames, n_tokens
    Py_ssize_t n_vectors  # of tokens, with a place for the last blank
    Py_ssize_t pitch  # Pointers from one tile to the next
    Py_ssize_t n_columns
    int32_t* columns  # that are read, with the blank first. Each has a slot in `table`, and the one after is -inf.
    int32_t* slot_of  # for each of the scores' columns, or -1
    int32_t* labels  # for each token
    int32_t* slots  # likewise
    double* bars  # for each token: -inf if it repeats the one before, else zero
    vd* blanks
    vd* tokens
    vd* table  # the scores of a tile, with a frame in each lane
    Pointers* pointers


cdef inline Py_ssize_t first_vector(const Utterance* job, Py_ssize_t frame) noexcept nogil:
    """Of those that can still finish from this frame."""
    return max(job.n_tokens - (job.n_frames - frame), 0) // LANES


cdef inline bint fill_table(const floating* first_row, Py_ssize_t row_stride, Py_ssize_t column_stride, int n_frames,
                            const Utterance* job) noexcept nogil:
    """With a tile's scores, each measured from its frame's best, on the grid. False if one is NaN or +inf."""
    cdef floating picked[LANES]
    cdef double widened[LANES]
    cdef Py_ssize_t offsets[LANES]
    cdef const floating* column
    cdef const int32_t* columns = job.columns
    cdef vd* table = job.table
    cdef vd top = splat(LOWEST)
    cdef vd total = splat(0)
    cdef vd score
    cdef Py_ssize_t slot
    cdef Py_ssize_t count = job.n_columns
    cdef int frame
    for frame in range(LANES):
        offsets[frame] = min(frame, n_frames - 1) * row_stride
    for slot in range(count):
        column = first_row + columns[slot] * column_stride
        for frame in range(LANES):
            picked[frame] = column[offsets[frame]]
        for frame in range(LANES):
            widened[frame] = picked[frame]
        table[slot] = score = (<vd*>widened)[0]
        top = vmax(score, top)
    top = on_grid(top)
    for slot in range(count):
        table[slot] = score = on_grid(table[slot]) - top
        total += score
    return all_less(total, splat(1))


cdef inline void score_vectors(const Utterance* job, Py_ssize_t last, int count, int n_frames, Pointers* pointers,
                               vd* above) noexcept nogil:
    """`count` vectors of tokens, from the `last` down. `above` has X of the next vector, at each frame."""
    cdef vd emitted[ABREAST][LANES]
    cdef vd blanks[ABREAST]
    cdef vd tokens[ABREAST]
    cdef vd entered, onward, blank_score
    cdef int frame, i
    for i in range(count):
        for frame in range(LANES):
            emitted[i][frame] = job.table[job.slots[(last - i) * LANES + frame]]
        transpose(emitted[i])
        blanks[i] = job.blanks[last - i]
        tokens[i] = job.tokens[last - i]
    for frame in range(n_frames - 1, -1, -1):
        blank_score = splat((<const double*>job.table)[frame])
        for i in range(count):
            entered = vmax(blanks[i], tokens[i] + (<vd*>job.bars)[last - i])
            onward = next_lanes(entered, above[frame])
            above[frame] = entered
            pointers[last - i].leaves_blank[frame] = lanes_less(blanks[i], tokens[i])
            pointers[last - i].leaves_token[frame] = lanes_less(tokens[i], onward)
            blanks[i] = add_beside(vmax(blanks[i], tokens[i]), blank_score)
            tokens[i] = vmax(tokens[i], onward) + emitted[i][frame]
    for i in range(count):
        job.blanks[last - i] = blanks[i]
        job.tokens[last - i] = tokens[i]


cdef inline void score_tile(const Utterance* shared, Py_ssize_t tile, int n_frames) noexcept nogil:
    cdef Utterance job = shared[0]
    cdef vd above[LANES]
    cdef Py_ssize_t first = first_vector(&job, tile * LANES)
    cdef Py_ssize_t last = min(tile + 1, job.n_vectors - 1)
    cdef Pointers* pointers = job.pointers + tile * job.pitch - first
    cdef int frame
    for frame in range(LANES):
        above[frame] = splat(-INFINITY)
    cdef Py_ssize_t count
    while last >= first:
        count = last - first + 1
        if count > ABREAST + 2 or count == ABREAST:
            count = ABREAST
            score_vectors(&job, last, ABREAST, n_frames, pointers, above)
        elif count >= 3:
            count = 3
            score_vectors(&job, last, 3, n_frames, pointers, above)
        elif count == 2:
            score_vectors(&job, last, 2, n_frames, pointers, above)
        else:
            score_vectors(&job, last, 1, n_frames, pointers, above)
        last -= count


cdef inline void* carve(char* scratch, Py_ssize_t* used, Py_ssize_t n_bytes) noexcept nogil:
    cdef char* part = NULL if scratch == NULL else scratch + used[0]
    used[0] += (n_bytes // <Py_ssize_t>sizeof(vd) + 1) * sizeof(vd)
    return part


cdef class Aligner(PathTasks):
    cdef const int64_t* tokens
    cdef const int64_t* token_bounds
    cdef int32_t blank

    cdef Py_ssize_t arrange(self, Py_ssize_t sequence, Utterance* job, char* scratch) noexcept nogil:
        """Lay `job` out in `scratch`, which is NULL to measure. Returns the bytes used."""
        cdef Py_ssize_t used = 0
        job.n_frames = length_of(self.scores, sequence)
        job.n_tokens = self.token_bounds[sequence + 1] - self.token_bounds[sequence]
        job.n_vectors = job.n_tokens // LANES + 1
        job.pitch = min(job.n_vectors, max(job.n_frames - job.n_tokens, 0) // LANES + 4)
        cdef Py_ssize_t width = job.n_vectors * LANES
        cdef Py_ssize_t n_slots = min(width, self.scores.n_given) + 1
        job.columns = <int32_t*>carve(scratch, &used, n_slots * sizeof(int32_t))
        job.slot_of = <int32_t*>carve(scratch, &used, self.scores.n_given * sizeof(int32_t))
        job.labels = <int32_t*>carve(scratch, &used, width * sizeof(int32_t))
        job.slots = <int32_t*>carve(scratch, &used, width * sizeof(int32_t))
        job.bars = <double*>carve(scratch, &used, (width + LANES) * sizeof(double))
        job.blanks = <vd*>carve(scratch, &used, width * sizeof(double))
        job.tokens = <vd*>carve(scratch, &used, width * sizeof(double))
        job.table = <vd*>carve(scratch, &used, n_slots * sizeof(vd))
        job.pointers = <Pointers*>carve(scratch, &used, (job.n_frames // LANES + 2) * job.pitch * sizeof(Pointers))
        return used

    cdef bint may_fit(self, const int64_t* tokens, const Utterance* job) noexcept nogil:
        """Whether each token is a column other than the blank, and there is a frame for each."""
        cdef Py_ssize_t j
        cdef bint fits = job.n_tokens <= job.n_frames
        for j in range(job.n_tokens):
            fits &= (tokens[j] != self.blank) & (<size_t>tokens[j] < <size_t>self.scores.n_given)
        return fits

    cdef void spell(self, const int64_t* tokens, Utterance* job) noexcept nogil:
        """Give the tokens their slots, and set the scores that follow the last frame."""
        cdef Py_ssize_t j, column
        memset(job.slot_of, -1, self.scores.n_given * sizeof(int32_t))
        job.n_columns = 0
        for j in range(-1, job.n_tokens):
            column = self.blank if j < 0 else tokens[j]
            if job.slot_of[column] < 0:
                job.slot_of[column] = job.n_columns
                job.columns[job.n_columns] = column
                job.n_columns += 1
        job.table[job.n_columns] = splat(-INFINITY)
        for j in range(job.n_vectors * LANES):
            job.labels[j] = tokens[j] if j < job.n_tokens else self.blank
            job.slots[j] = job.slot_of[tokens[j]] if j < job.n_tokens else job.n_columns
            job.bars[j] = -INFINITY if 0 < j < job.n_tokens and tokens[j] == tokens[j - 1] else 0
            (<double*>job.blanks)[j] = 0 if j == job.n_tokens else -INFINITY
            (<double*>job.tokens)[j] = -INFINITY

    cdef bint read_tile(self, const char* row, int n_frames, const Utterance* job) noexcept nogil:
        cdef Py_ssize_t row_stride = self.scores.row_stride
        cdef Py_ssize_t column_stride = self.scores.column_stride
        if self.scores.view.itemsize == 4:
            return fill_table(<const float*>row, row_stride // 4, column_stride // 4, n_frames, job)
        return fill_table(<const double*>row, row_stride // 8, column_stride // 8, n_frames, job)

    cdef double decode(self, Py_ssize_t sequence, double* scratch, int worker) noexcept nogil:
        cdef Utterance job
        cdef const int64_t* tokens = self.tokens + self.token_bounds[sequence]
        cdef Py_ssize_t tile
        cdef int n_frames
        self.arrange(sequence, &job, <char*>scratch)
        if not self.may_fit(tokens, &job):
            return -INFINITY
        self.spell(tokens, &job)
        for tile in range((job.n_frames + LANES - 1) // LANES - 1, -1, -1):
            n_frames = min(job.n_frames - tile * LANES, <Py_ssize_t>LANES)
            if not self.read_tile(row_at(self.scores, sequence, tile * LANES), n_frames, &job):
                return -INFINITY
            if n_frames == LANES:
                score_tile(&job, tile, LANES)
            else:
                score_tile(&job, tile, n_frames)
            if self.interrupted(worker, LANES * job.n_tokens * TOKEN_COST):
                return -INFINITY
        if not max(lane(job.blanks[0], 0), lane(job.tokens[0], 0)) > LEAST_EXACT_SCORE:
            return -INFINITY
        return self.backtrack(sequence, &job)

    cdef double backtrack(self, Py_ssize_t sequence, const Utterance* job) noexcept nogil:
        """Within a tile the path keeps to two vectors. It is one bit among theirs, and moves without a branch."""
        cdef int32_t* labels = self.path + self.scores.bounds[sequence]
        cdef const Pointers* pair
        cdef unsigned in_token = lane(job.blanks[0], 0) < lane(job.tokens[0], 0)
        cdef unsigned in_blank = not in_token
        cdef unsigned may_skip, leaves_blank, leaves_token, moved, entered
        cdef Py_ssize_t tile, frame, t
        cdef Py_ssize_t k = 0
        cdef int32_t label
        cdef int32_t blank = self.blank
        cdef double log_prob = 0
        for tile in range((job.n_frames + LANES - 1) // LANES):
            if (in_token | in_blank) >> LANES:
                in_token >>= LANES
                in_blank >>= LANES
                k += 1
            pair = job.pointers + tile * job.pitch - first_vector(job, tile * LANES) + k
            may_skip = (lanes_less(splat(-1), (<vd*>job.bars)[k])
                        | lanes_less(splat(-1), (<vd*>job.bars)[k + 1]) << LANES)
            for frame in range(min(job.n_frames - tile * LANES, <Py_ssize_t>LANES)):
                t = tile * LANES + frame
                label = job.labels[k * LANES + first_lane(in_token | in_blank)]
                labels[t] = label = blank ^ (blank ^ label) & -<int32_t>(in_token != 0)
                log_prob += score_at(self.scores, sequence, t, label)
                leaves_blank = pair[0].leaves_blank[frame] | pair[1].leaves_blank[frame] << LANES
                leaves_token = pair[0].leaves_token[frame] | pair[1].leaves_token[frame] << LANES
                moved = (in_token & leaves_token) << 1
                entered = (in_blank | moved & may_skip) & leaves_blank
                in_token = in_token & ~leaves_token | entered
                in_blank = (in_blank | moved) ^ entered
        return log_prob


def best_labels(Scores scores not None, tokens, token_offsets, int blank, int workers):
    """Each frame's label, each utterance's log-weight, and a list of those that PathTasks has left undone.

    `tokens` and `token_offsets` are C-ordered int64. The latter bound each utterance's tokens, with None for one.
    """
    cdef Aligner aligner = Aligner.__new__(Aligner)
    cdef Utterance job
    cdef int64_t[2] only_bounds = [0, len(tokens)]
    cdef Py_ssize_t sequence
    cdef Py_ssize_t n_bytes = 0
    cdef double work = 0
    aligner.scores = scores
    aligner.blank = blank
    aligner.tokens = <const int64_t*>memory_of(tokens)
    aligner.token_bounds = &only_bounds[0] if token_offsets is None else <int64_t*>memory_of(token_offsets)
    for sequence in range(scores.n_sequences):
        n_bytes = max(n_bytes, aligner.arrange(sequence, &job, NULL))
        work += job.n_frames * (job.n_tokens * TOKEN_COST + FRAME_COST)
        if n_bytes > MOST_BYTES:
            raise ValueError(f"aligning {job.n_tokens:,} tokens to {job.n_frames:,} frames would take "
                             f"{n_bytes / 2.0 ** 30:.0f} GiB, but the limit is {MOST_BYTES / 2.0 ** 30:.0f}: "
                             "cut the recording into parts")
    aligner.scratch_size = n_bytes // sizeof(double)
    labels, log_probs = aligner.decode_all(work, workers)
    return labels, log_probs, [s for s in range(scores.n_sequences) if aligner.log_probs[s] == -INFINITY]


def plain_alignment(scores, tokens, blank):
    """The labels and the log-weight of one utterance that needs no conversion and has no fault; or else None.

    For a few seconds of speech, the checks that can name a fault take half as long as the alignment.
    """
    if type(tokens) is list and all([type(token) is int for token in tokens]):
        tokens = np.array(tokens)
    if type(scores) is not ndarray or type(tokens) is not ndarray or type(blank) is not int:
        return None
    if scores.ndim != 2 or tokens.ndim != 1 or scores.dtype is not FLOAT32 and scores.dtype is not FLOAT64:
        return None
    if tokens.dtype is not INT64 and tokens.dtype.kind != "i" or not scores.flags.aligned:
        return None
    cdef Scores read = Scores(scores, None, False)
    if not 0 <= blank < read.n_given:
        return None
    labels, log_probs, undone = best_labels(read, ascontiguousarray(tokens, INT64), None, blank, 1)
    return None if undone else (labels, (<double*>memory_of(log_probs))[0])
