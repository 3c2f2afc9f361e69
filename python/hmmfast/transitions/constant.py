"""One matrix for every step: an array, or a SciPy sparse matrix."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmcore.transitions import markov
from hmmcore.transitions.chain import Chain
from hmmfast._util.arrays import cumulative
from hmmfast._util.checks import MAX_SPARSE_STATES, MAX_STATES, Floats, batches, distributions, frozen, normalisers
from hmmfast._util.parameters import Group, probability_rows
from hmmfast.transitions.base import Transition
from hmmfast.transitions.stationary import stationary_law

if TYPE_CHECKING:
    from hmmcore.transitions.openings import Opening

_MOST_STATES_WALKED_BY_TABLE = 64  # of a sparse matrix; beyond it, a search of the non-zeros is quicker


class ConstantTransition(Transition):
    def __init__(self, matrix: ArrayLike, changes: bool = False) -> None:
        """With `changes`, its kernels are for an estimator to overwrite."""
        self._changes = changes
        self._is_sparse = is_sparse(matrix)
        if self._is_sparse:
            self._rows = _checked_sparse(matrix)
        elif getattr(matrix, "shape", ())[:1] > (MAX_STATES,):
            raise ValueError(f"transition has {np.shape(matrix)[0]} states, but the limit is {MAX_STATES}")
        else:
            self._rows = distributions("transition", matrix, 2)
        self.n_states = self._rows.shape[0]
        if self._rows.shape != (self.n_states, self.n_states):
            raise ValueError(f"transition has shape {self._rows.shape}, but it must be square")

    def kernel(self, initial: Floats, opening: "Opening | None" = None) -> Chain:
        return Chain(self._rows, initial, self._changes, opening)

    def stored(self) -> Any:
        return self._rows

    def table(self) -> Floats:
        """The matrix as an array, which is made from a sparse one only when it is asked for."""
        return self._spelt_out if self._is_sparse else self._rows

    @cached_property
    def _spelt_out(self) -> Floats:
        if self.n_states > MAX_STATES:
            raise ValueError(
                f"this needs transition as an array, for which the limit is {MAX_STATES} states, "
                f"but the model has {self.n_states}"
            )
        return frozen(self._rows.toarray())

    def stationary_law(self) -> Floats:
        if self.n_states > MAX_STATES:
            raise ValueError(
                f"transition has {self.n_states} states; above {MAX_STATES}, give the first state's law as initial="
            )
        return frozen(stationary_law(self._rows.toarray() if self._is_sparse else self._rows))

    def mean_stays(self) -> Floats:
        """From the sum of the ways out, since one minus the diagonal would lose the digits of a rare switch."""
        if self._is_sparse:
            leaving = self._rows.copy()
            leaving.data[np.repeat(np.arange(self.n_states), np.diff(leaving.indptr)) == leaving.indices] = 0
        else:
            leaving = self._rows * (1 - np.eye(self.n_states))
        with np.errstate(divide="ignore"):
            return 1 / (leaving @ np.ones(self.n_states))

    def parameter_groups(self) -> list[Group]:
        """The non-zero entries off the diagonal, which takes up their changes."""
        n = self.n_states
        return [probability_rows("transition", self.table(), np.arange(n * n).reshape(n, n), np.arange(n))]

    def matrices(self, inputs: Floats, times: slice) -> Floats:
        # A backward pass reads columns.
        return np.broadcast_to(np.asfortranarray(self.table()), (len(inputs), self.n_states, self.n_states))

    def walk(self, initial: Floats, inputs: Floats, rng: "np.random.Generator") -> NDArray[np.int32]:
        if self._is_sparse and self.n_states > _MOST_STATES_WALKED_BY_TABLE:
            return super().walk(initial, inputs, rng)
        length = len(inputs)
        thresholds = cumulative(np.vstack([self.table(), initial]))
        states = np.empty(length, np.int32)
        row = self.n_states
        for rows in batches(length):
            states[rows] = markov.walk(thresholds, row, rng.random(rows.stop - rows.start))
            row = int(states[rows.stop - 1])
        return states


def constant_matrix(transition: Transition, user: str) -> Floats:
    """For mathematics that needs the same matrix at every step."""
    if isinstance(transition.stored(), np.ndarray) and not isinstance(transition, ConstantTransition):
        raise ValueError(f"{user} is for a Markov chain, and cannot be combined with durations or min_duration")
    if not isinstance(transition, ConstantTransition):
        raise ValueError(
            f"{user} needs one constant transition matrix, but the model's transition is a "
            f"{type(transition.stored()).__name__}, whose matrix changes with the inputs: build an HMM on one of the "
            "matrices from model.transition_at"
        )
    return transition.table()


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def _checked_sparse(matrix: Any) -> Any:
    """A private CSR copy whose rows are laws."""
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise ValueError(f"transition has shape {matrix.shape}, but it must be square")
    if matrix.shape[0] > MAX_SPARSE_STATES:
        raise ValueError(f"transition has {matrix.shape[0]} states, but the limit is {MAX_SPARSE_STATES}")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"transition must hold real numbers, not {matrix.dtype}")
    rows = csr_array(matrix, dtype=np.float64, copy=True)
    rows.check_format()
    rows.sum_duplicates()
    is_valid = (rows.data >= 0) & (rows.data < np.inf)
    if not is_valid.all():
        at = is_valid.argmin()
        place = f"[{np.searchsorted(rows.indptr, at, side='right') - 1}][{rows.indices[at]}]"
        raise ValueError(f"transition{place} is {rows.data[at]}, but it must be a probability")
    rows.eliminate_zeros()
    divisors = normalisers("transition", rows @ np.ones(rows.shape[1]), rows)
    if divisors is not None:
        rows.data /= np.repeat(divisors, np.diff(rows.indptr))
    frozen(rows.data)
    return rows
