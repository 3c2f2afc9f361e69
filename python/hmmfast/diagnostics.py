"""The conditions under which recursive estimation converges, checked on one model."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.base.types import Jacobian
from hmmcore.transitions import markov
from hmmfast._data.roles import By, inputs_alone
from hmmfast._data.sequences import Sequences
from hmmfast._inference.core import Core
from hmmfast._util.checks import Floats, Seed, check_dense
from hmmfast.emissions.base import Emission
from hmmfast.emissions.bernoulli import Bernoulli
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.emissions.multinomial import Multinomial
from hmmfast.emissions.poisson import Poisson
from hmmfast.emissions.precomputed import Precomputed
from hmmfast.emissions.zero_inflated import ZeroInflated
from hmmfast.learning.scores import score_sums
from hmmfast.learning.uncertainty import complete_information
from hmmfast.linear import Linear
from hmmfast.model import HMM, checked_model
from hmmfast.transitions.constant import constant_matrix

_COUNTED = Categorical, Multinomial, Poisson
_SIMULATED_STEPS = 50_000
_FORGETTING_STEPS = 8192
_ROUNDING = np.finfo(float).eps
_TINY = np.finfo(float).tiny
_FLAT = 1e-8  # of the largest eigenvalue, with each parameter scaled to unit information


class Diagnosis(NamedTuple):
    is_positive: bool
    """Every transition is possible."""
    has_positive_emissions: bool
    """No probability or rate of the emission is zero."""
    is_primitive: bool
    """Some power of the transition matrix is positive: the chain is irreducible and aperiodic."""
    doeblin: float
    """The chain is within (1 - doeblin)^n of its stationary law after n steps."""
    forgetting_bound: float
    """Any two filters are within this to the power n after n steps, whatever is observed.

    One if Q has a zero, as the chain of histories under Hamilton's model always has.
    """
    forgetting_rate: float
    """The factor by which the difference between two filters shrank in a step, measured on the data."""
    fisher_information: Floats
    """(r, r): of one observation, as the mean of the scores' outer products."""
    unidentified: Floats
    """(k, r): directions in `parameters` along which the likelihood does not change."""
    parameter_names: list[str]
    has_finite_read_out: bool
    """The observations are symbols, bits or multinomial counts. Theorems 6.1 to 6.3 need finitely many values."""
    has_inputs: bool = False
    """Some parameter is a Linear. Theorems 6.1 to 6.3 are for a model that is the same at every step."""

    @property
    def meets_theorems(self) -> bool:
        """Whether the model itself meets the conditions of Theorems 6.1 to 6.3, under which the estimate converges."""
        is_positive = self.is_positive and self.has_positive_emissions
        return self.has_finite_read_out and is_positive and self.is_identifiable and not self.has_inputs

    @property
    def is_identifiable(self) -> bool:
        return len(self.unidentified) == 0

    def __repr__(self) -> str:
        def said(flag: bool) -> str:
            return "yes" if flag else "no"

        lines = [
            f"all transitions positive   {said(self.is_positive)}",
            f"all emissions positive     {said(self.has_positive_emissions)}",
            f"finite read-out            {said(self.has_finite_read_out)}",
            *["free of inputs             no"] * self.has_inputs,
            f"primitive                  {said(self.is_primitive)}",
            f"Doeblin's constant         {self.doeblin:.4g}",
            f"forgetting, bound          {self.forgetting_bound:.6g} a step",
            f"forgetting, measured       {self.forgetting_rate:.6g} a step",
            f"locally identifiable       {said(self.is_identifiable)}",
        ]
        for direction in self.unidentified:
            terms = (f"{direction[m]:+.3g} {self.parameter_names[m]}" for m in np.flatnonzero(abs(direction) > 1e-3))
            lines.append(f"  flat along {' '.join(terms)}")
        lines.append(f"Theorems 6.1 to 6.3 apply  {said(self.meets_theorems)}")
        return "\n".join(lines)


def _has_finite_read_out(emission: Emission) -> bool:
    """False also where that is not known, as for a class of the user's own."""
    return isinstance(emission, Bernoulli | Categorical | Multinomial)


def _is_positive(family: Family) -> bool:
    """A Linear gives a zero only by an intercept of -inf. Its intercepts may be far from where the inputs lie."""
    if isinstance(family, ZeroInflated):
        zeros: Any = family.zero_probs
        return _is_positive(family.emission) and (isinstance(zeros, Linear) or bool(zeros.max() < 1))
    if family.has_linear:
        return not isinstance(family, Categorical) or bool(cast(Linear, family.probs).intercepts.min() > -np.inf)
    if isinstance(family, Bernoulli):
        return bool(0 < family.table().min() <= family.table().max() < 1)
    return not isinstance(family, _COUNTED) or bool(family.table().min() > 0)


def _is_primitive(transition: Floats) -> bool:
    levels = markov.distances(transition, 0)
    if min(levels.min(), markov.distances(transition.T, 0).min()) < 0:
        return False
    source, target = np.nonzero(transition)
    return bool(np.gcd.reduce(levels[source] + 1 - levels[target]) == 1)


def _birkhoff_coefficient(transition: Floats) -> float:
    if transition.min() == 0:
        return 1.0
    logs = np.log(transition)
    return float(np.tanh(max(np.ptp(logs - row, axis=1).max() for row in logs) / 4))


def _forgetting_rate(model: HMM, transition: Floats, data: Sequences) -> float:
    """Follow a small change in the start through the filter, in Hilbert's projective metric."""
    n = model.n_states
    # Any start will do, so long as it allows every state that the model's own does.
    spread = Core(model.core.transition, model.core.family, np.full(n, 1 / n), False)
    values = data.values[:_FORGETTING_STEPS]
    if model.core.form.has_inputs:  # those of the initial law
        values = values[:, : spread.row_width]
    first_steps = Sequences(values, np.unique(data.bounds.clip(max=len(values))))
    laws = spread.wide_filter(first_steps, 0)[1]
    size = spread.chain.n_states  # which may be histories, whose last digit is the present state
    sources, states = np.nonzero(transition[np.arange(size) % n])
    targets = (sources * n + states) % size
    log_moves = np.log(transition[sources % n, states])
    fresh = np.cos(np.arange(size) * 2.4)
    log_factors = []
    for rows in first_steps.slices():
        log_predicted = laws.log_predicted(rows)
        is_possible = log_predicted > -np.inf
        change = fresh  # in the logarithm of the predicted law
        for t, log_law in enumerate(laws.log_filtered(rows)[:-1]):
            if np.ptp(change[is_possible[t]]) == 0:
                change = fresh
            # Measured from the likeliest state, what is left of the change keeps its digits however small it is.
            change = (change - change[log_law.argmax()]) * is_possible[t] / (np.ptp(change[is_possible[t]]) or 1)
            shares = np.exp(log_law[sources] + log_moves - np.nan_to_num(log_predicted[t + 1], neginf=0)[targets])
            change = np.bincount(targets, shares * change[sources], size)
            width = np.ptp(change[is_possible[t + 1]])
            log_factors.append(np.log(max(width, _ROUNDING * np.abs(change).max(), _TINY)))
    return min(float(np.exp(np.mean(log_factors))), 1.0) if log_factors else 1.0


def _information(model: HMM, jacobian: Jacobian, data: Sequences) -> Floats:
    return score_sums(model, jacobian, data.values, data.bounds[:-1]).outer / len(data.values)


def _standardising_moves(model: HMM, rows: Floats, scales: Floats) -> Floats:
    """(r, r): a move of about `scales` in each parameter; but a slope turns about its input's mean, in its units."""
    owners = model.core.parameters.matrix.reshape(-1, model.n_states, len(scales)) > 0
    moves = np.diag(scales)
    for predictor in model.core.predictors():
        for slopes, column in zip(owners[predictor.slopes], rows[:, predictor.inputs].T, strict=True):
            seen = column[np.isfinite(column)]
            if len(seen) == 0:
                continue
            unit = seen.std() if np.ptp(seen) else abs(seen[0]) or 1
            for slope in np.flatnonzero(slopes.any(axis=0)):
                intercepts = owners[predictor.row, slopes[:, slope]].any(axis=0)
                moves[slope, slope] = scales[intercepts].min() / unit
                moves[intercepts, slope] = -seen.mean() * moves[slope, slope]
    return moves


def _flat_directions(model: HMM, data: Sequences, visits: Floats, fisher: Floats) -> Floats:
    # A parameter whose score is only rounding error must not be scaled up to look informative.
    scales = 1 / np.sqrt(np.maximum(complete_information(model, visits + 1).diagonal() / len(data.values), 1e-300))
    if model.core.predictors():
        # The scores are taken again: centring their products would cancel the digits of inputs that are far from zero.
        moves = _standardising_moves(model, data.values, scales)
        of_table = model.core.parameters.matrix @ moves
        rows, columns = np.divmod(np.flatnonzero(of_table), len(scales))
        jacobian = rows, columns, of_table[rows, columns], model.core.jacobian()[3] @ moves
        values, vectors = np.linalg.eigh(_information(model, jacobian, data))
        vectors = moves @ vectors
    else:
        values, vectors = np.linalg.eigh(fisher * np.outer(scales, scales))
        vectors *= scales[:, None]
    flat = vectors[:, values <= _FLAT * values.max(initial=0)].T
    flat /= np.abs(flat).max(axis=1, keepdims=True, initial=0)
    return flat / np.linalg.norm(flat, axis=1, keepdims=True)


def _simulated(model: HMM, inputs: Any, rng: Seed) -> Any:
    if any(isinstance(part, Precomputed) for part, _ in model.core.family.parts()):
        raise TypeError("y is None, but Precomputed emissions cannot be simulated: give the log-densities as y")
    columns = inputs_alone(inputs, model.core.reader.sources)
    return model.sample(len(columns[0]) if columns else _SIMULATED_STEPS, rng, inputs=inputs).observations


def diagnose(
    model: HMM, y: Any = None, lengths: ArrayLike | None = None, *, inputs: Any = None, by: By = None, rng: Seed = 0
) -> Diagnosis:
    """Positivity, primitivity, forgetting and identifiability, for a model whose transition matrix is constant.

    Without `y`, 50,000 steps are simulated, or one for each row of `inputs`.
    """
    q = constant_matrix(checked_model(model).core.transition, "diagnose")
    r = len(model.parameters)
    check_dense("diagnose", r)
    data = model.core.reader.sequences(_simulated(model, inputs, rng) if y is None else y, lengths, inputs, by)
    if len(data.values) == 0:
        raise ValueError("y has no observations")
    visits = model.core.visits(model.core.expect(data, 0))
    fisher = _information(model, model.core.jacobian(), data)
    return Diagnosis(
        bool(q.min() > 0),
        all(_is_positive(part) for part, _ in model.core.family.parts()),
        _is_primitive(q),
        float(q.min(axis=0).sum()),
        1.0 if model.core.family.n_earlier_states else _birkhoff_coefficient(q),
        _forgetting_rate(model, q, data),
        fisher,
        _flat_directions(model, data, visits, fisher),
        model.parameter_names,
        all(_has_finite_read_out(part) for part, _ in model.core.family.parts()),
        bool(model.core.reader.inputs.keys),
    )
