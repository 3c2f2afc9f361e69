"""A prior in the data's own units: some pseudo-observations for each state, and as many pseudo-moves out of it.

The observations are the pooled data, each with a small share; see hmmcore.fitting.pooled. The moves go to every state
that is possible in equal parts, at the inputs of evenly spaced steps.
"""

import numpy as np

from hmmcore import smoother
from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.fitting.pooled import Pooled
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._inference.parts import Expectations
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, real_number
from hmmfast._util.table import transition_part
from hmmfast.results import total_of
from hmmfast.transitions.driven import DrivenTransition
from hmmfast.transitions.form import ChainForm

_MOST_STEPS = 128  # at whose inputs the moves are made


def checked_prior(prior: float) -> float:
    if not 0 <= (count := real_number("prior", prior)) <= 1e12:
        raise ValueError(f"prior is {prior}, but it must be a number of observations, from 0 to 1e12")
    return count


def _typical_inputs(data: Sequences, chain: ChainForm) -> Floats:
    """Of the transitions. Each input's extremes are among them, so that a rare indicator is seen too."""
    if chain.transition is None or chain.stays is not None:
        return np.empty((0, 0))
    inputs = np.delete(chain.transition_inputs(data.values), data.starts, axis=0)
    if len(inputs) <= _MOST_STEPS:
        return inputs
    spaced = np.linspace(0, len(inputs) - 1, _MOST_STEPS).astype(np.intp)
    return inputs[np.unique(np.concatenate([spaced, inputs.argmin(axis=0), inputs.argmax(axis=0)]))]


class Prior:
    """`count` for each state, on data whose likelihood has `n_terms`."""

    def __init__(self, count: float, data: Sequences, n_terms: int, chain: ChainForm) -> None:
        self.count = count
        self.share = count / n_terms
        self._data = data
        self._inputs = _typical_inputs(data, chain)

    def pooled(self, kernel: Kernel) -> Kernel:
        """An emission's kernel that adds its terms."""
        return Pooled(kernel, self.share)

    def _moves_under(self, matrices: Floats) -> tuple[float, Floats]:
        """The term of the objective, and the pseudo-moves at each of these matrices."""
        is_possible = matrices > 0
        moves = self.count / max(len(matrices), 1) * is_possible / is_possible.sum(axis=2, keepdims=True)
        return float(moves[is_possible] @ np.log(matrices[is_possible])), moves

    def _driven_statistics(self, transition: DrivenTransition) -> tuple[float, Floats]:
        """From sequences of two steps, whose densities make the first state sure and all moves out of it alike."""
        n = transition.n_states
        matrices = transition.matrices(self._inputs, slice(0, len(self._inputs)))
        term, moves = self._moves_under(matrices)
        rows = np.full((len(matrices), n, 2, n + self._inputs.shape[1]), -np.inf)
        rows[:, np.arange(n), 0, np.arange(n)] = 0
        rows[:, :, 1, :n][moves > 0] = -np.log(matrices[moves > 0])
        rows[..., n:] = self._inputs[:, None, None]
        rows = rows.reshape(-1, rows.shape[-1])
        chain = transition.kernel(np.full(n, 1 / n))
        statistics = smoother.expect(chain, Precomputed(n), rows, np.arange(0, len(rows) + 1, 2, dtype=np.int64), 1)[1]
        return term, statistics * self.count / max(len(matrices), 1)

    def chain_counts(self, chain: ChainForm, table: Floats) -> tuple[float, Floats]:
        """As `EMSteps.chain_prior`."""
        chain = chain.at(table)
        if chain.stays is not None:
            term, moves = self._moves_under(chain.stays.matrix[None])
            return term, np.vstack([np.zeros(moves[0].shape), moves[0].T])
        if chain.transition is not None:
            return self._driven_statistics(chain.transition)
        term, moves = self._moves_under(transition_part(table)[None])
        return term, moves[0]

    def added_to_chain(self, expected: Expectations, core: Core) -> Expectations:
        table = core.table()
        term, counts = self.chain_counts(core.form, table)
        statistics = expected.chain_statistics.copy()
        statistics[: len(counts)] += counts if core.form.transition else ratio(counts, transition_part(table))
        return expected._replace(log_likelihood=expected.log_likelihood + term, chain_statistics=statistics)

    def added_across_gaps(self, expected: Expectations, core: Core, workers: int) -> Expectations:
        """The mixture filter takes no kernel, so the emission's terms come from the steps that have all their lags."""
        (with_prior, *_, statistics), (without, *_, plain) = (
            smoother.expect(core.chain, kernel, self._data.values, self._data.offsets, workers)
            for kernel in (self.pooled(core.kernel), core.kernel)
        )
        expected = expected._replace(
            log_likelihood=expected.log_likelihood + total_of(with_prior) - total_of(without),
            statistics=expected.statistics + (statistics - plain),
        )
        return self.added_to_chain(expected, core)
