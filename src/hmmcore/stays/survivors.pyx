"""The best segmentation forward in time, which knows how much of the path is final.

A *node* is a stay by its first step and its state, as one number. The stay before it is its *parent*, and every live
cell is a node. Where scores are equal, the two paths are traced back to where they part, and the smaller survives.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t

from hmmcore.base.arrays cimport Buffer, zeros
from hmmcore.emissions.base cimport Emission
from hmmcore.engine.pieces cimport FIRST_OUT, Piece, given, no_second_pass, seam_of, seams_size
from hmmcore.engine.recursion cimport Work, whole_sequence
from hmmcore.engine.scheduler cimport run_alone
from hmmcore.stays.scores cimport (
    Ladder,
    Scores,
    Table,
    add_score,
    best_cell,
    censored,
    entries_of,
    ladders_of,
    outermost_exit,
    prune_cells,
    twice_censored,
)
from hmmcore.transitions.chain cimport Chain
from hmmcore.viterbi cimport Viterbi


cdef enum:
    STATE_BITS = 16
    ROOT = -1  # the parent of a first stay

cdef struct Tree:
    int64_t* parents  # a row for each step from `first`: of the stays that begin there
    int64_t* tails  # each state's
    int64_t first, n_states

cdef struct Parting:
    int64_t time  # the first step at which two paths differ
    bint is_first_smaller

cdef struct Best:
    double score
    int64_t node


cdef inline int64_t node_of(int64_t time, int64_t state) noexcept nogil:
    return time << STATE_BITS | state


cdef inline int64_t state_of(int64_t node) noexcept nogil:
    return node & ((1 << STATE_BITS) - 1)


cdef inline int64_t parent_of(const Tree* tree, int64_t node) noexcept nogil:
    cdef int64_t row = (node >> STATE_BITS) - tree.first
    return tree.parents[row * tree.n_states + state_of(node)] if row >= 0 else ROOT


cdef Parting parting_of(const Tree* tree, int64_t first, int64_t second) noexcept nogil:
    """For the paths that end in these two stays."""
    cdef int64_t after_first = INT64_MAX
    cdef int64_t after_second = INT64_MAX
    while first != second:
        if first > second:
            after_first, first = first, parent_of(tree, first)
        else:
            after_second, second = second, parent_of(tree, second)
    cdef int64_t time = min(after_first, after_second) >> STATE_BITS
    return Parting(time, state_of(after_first if after_first >> STATE_BITS == time else first)
                   < state_of(after_second if after_second >> STATE_BITS == time else first))


cdef inline void consider(const Tree* tree, Best* best, double score, int64_t node) noexcept nogil:
    if score > best.score or score == best.score > -INFINITY and parting_of(tree, node, best.node).is_first_smaller:
        best[0] = Best(score, node)


cdef inline double push(Ladder* ladder, const Table* table, double entry) noexcept nogil:
    """Begin a new stay. Returns the score of the cell that then goes to the tail, if any."""
    ladder.cells -= 1
    ladder.cells[0] = entry - ladder.offset
    if ladder.n_live < table.n_cells - 1:
        ladder.n_live += 1
        return -INFINITY
    return ladder.cells[ladder.n_live] + ladder.offset


cdef inline Best climb(Tree* tree, Ladder* ladder, const Table* table, int64_t time, int64_t state, double entry,
                       double score) noexcept nogil:
    """One step of one state. Returns the best stay that ends with it."""
    cdef Best best = Best(ladder.tail + table.ratio, tree.tails[state])
    consider(tree, &best, push(ladder, table, entry), node_of(time + 1 - table.n_cells, state))
    tree.tails[state] = best.node
    add_score(ladder, score, 1)
    ladder.tail = best.score + score
    best.score = ladder.tail + table.chances[table.window]
    cdef const double* mature = ladder.cells + table.minimum - 1
    cdef double top
    cdef Py_ssize_t d
    if ladder.n_live >= table.minimum:
        top = best_cell(mature, table.chances, ladder.n_live - table.minimum + 1)
        prune_cells(ladder, table, top)
        for d in range(ladder.n_live - table.minimum + 1):
            if mature[d] + table.chances[d] == top:
                consider(tree, &best, top + ladder.offset, node_of(time + 1 - table.minimum - d, state))
    if ladder.outermost > -INFINITY:
        consider(tree, &best, outermost_exit(ladder, table, best.score), node_of(0, state))
    return best


cdef class Survivors(Scores):
    """Survivors(laws, initial), for one call at a time."""

    cdef Tree tree
    cdef int64_t n_before
    cdef Best last  # were the sequence to end after the run
    cdef int64_t n_settled

    cdef void put_first(self, Work* work, const double* vector) noexcept nogil:
        cdef Py_ssize_t j
        self.begin_ladders(work)
        if vector[0] == 1:
            self.read_ladders(work, vector)
            return
        for j in range(self.n_states):
            if self.laws.is_stationary:
                ladders_of(work)[j].outermost = self.tables[j].opening
            else:
                entries_of(self, work)[j] = self.tables[j].opening

    cdef void advance(self, Emission emission, Work* work, bint gives_laws) noexcept nogil:
        cdef double* entries = entries_of(self, work)
        cdef Best* exits = <Best*>work.spare
        cdef const double* scores
        cdef Best best
        cdef int64_t t, time, i, j
        self.prepare_block(emission, work)
        for t in range(work.block.n_steps):
            time = self.n_before + work.step + t
            scores = <const double*>(work.scores + t * work.block.layout.stride)
            for j in range(self.n_states):
                exits[j] = climb(&self.tree, ladders_of(work) + j, self.tables + j, time, j, entries[j], scores[j])
            for j in range(self.n_states):
                best = Best(-INFINITY, ROOT)
                for i in range(self.n_states):
                    consider(&self.tree, &best, exits[i].score + self.jumps[i, j], exits[i].node)
                entries[j] = best.score
                self.tree.parents[(time + 1 - self.tree.first) * self.n_states + j] = best.node
        if work.step + work.block.n_steps == work.pieces.length:
            self.take_stock(work, self.n_before + work.pieces.length)

    cdef inline void count_in(self, double score, int64_t node) noexcept nogil:
        """A live stay, with its score were the sequence to end."""
        if score > -INFINITY and self.last.score > -INFINITY:
            self.n_settled = min(self.n_settled, parting_of(&self.tree, node, self.last.node).time)
        consider(&self.tree, &self.last, score, node)

    cdef void take_stock(self, const Work* work, int64_t n_seen) noexcept nogil:
        cdef const Ladder* ladder
        cdef const Table* table
        cdef Py_ssize_t j, k
        self.last = Best(-INFINITY, ROOT)
        self.n_settled = n_seen
        for j in range(self.n_states):
            ladder = ladders_of(work) + j
            table = self.tables + j
            self.count_in(ladder.tail + table.survivals[table.window], self.tree.tails[j])
            if ladder.outermost > -INFINITY:
                self.count_in(ladder.outermost + twice_censored(table, ladder.n_outermost), node_of(0, j))
            for k in range(ladder.n_live):
                self.count_in(ladder.cells[k] + ladder.offset + censored(table, table.survivals, k + 1),
                              node_of(n_seen - 1 - k, j))

    def run(self, Chain chain not None, Emission emission, observations, const double[::1] vector not None,
            int64_t[::1] tails not None, int64_t[:, ::1] parents not None, int64_t first, int64_t n_before):
        """Take some steps after `n_before`, from a vector of Scores. It changes `tails`, and adds to `parents`.

        Returns the next vector, the last stay of the best path, and the steps that are settled; or None if the data is
        impossible.
        """
        cdef Viterbi recursion = Viterbi.__new__(Viterbi)
        recursion.bind(chain, emission, observations)
        recursion.use_passes(self)
        recursion.runs_backward = False
        cdef Py_ssize_t length = recursion.observations.length
        if not (vector.shape[0] == 2 * chain.n_carried and tails.shape[0] == parents.shape[1] == self.n_states
                and 0 <= first <= n_before < n_before + length < first + parents.shape[0]):
            raise ValueError("the decoder's arrays do not match its chain, or have no room")
        self.tree = Tree(parents=&parents[0, 0], tails=&tails[0], first=first, n_states=self.n_states)
        self.n_before = n_before
        cdef Buffer seams = zeros(seams_size(chain.n_carried))
        cdef Piece piece = whole_sequence(recursion, 0, length)
        piece.entry = given(&vector[0])
        piece.closing = no_second_pass()
        piece.seams = seams.data
        run_alone(recursion, &piece, NULL)
        if not self.last.score > -INFINITY:
            return None
        after = np.array(<double[:vector.shape[0]]>seam_of(&piece, FIRST_OUT, chain.n_carried))
        return after, self.last.node, max(self.n_settled, first)


def trace(const int64_t[:, ::1] parents not None, int64_t first, int64_t node, int64_t end):
    """The states from step `first` up to `end`, on the path that ends in this node's stay."""
    cdef Tree tree = Tree(parents=<int64_t*>&parents[0, 0], tails=NULL, first=first, n_states=parents.shape[1])
    result = np.empty(end - first, np.int32)
    cdef int32_t[::1] states = result
    cdef int64_t time
    for time in reversed(range(first, end)):
        while node >> STATE_BITS > time:
            node = parent_of(&tree, node)
        states[time - first] = state_of(node)
    return result


def is_tree(parents, int64_t first, nodes):
    """Whether every parent begins before its child, and these other nodes by the last row, with states that exist."""
    n = parents.shape[1]
    limits = (first + np.arange(len(parents))[:, None]) << STATE_BITS
    every = np.append(parents, nodes)
    return bool((parents < limits).all() and (np.asarray(nodes) < limits[len(limits) - 1] + n).all()
                and ((every == ROOT) | ((every >= 0) & (every & ((1 << STATE_BITS) - 1) < n))).all())
