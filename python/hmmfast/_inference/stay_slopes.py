"""How a model's parameters move the logarithms that a semi-Markov chain's derivative recursion multiplies."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hmmfast._inference.parts import ModelParts
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, check_size
from hmmfast.transitions.stationary import stationary_law, stationary_sensitivity

if TYPE_CHECKING:
    from hmmcore.stays.laws import StayLaws


def _of_laws(laws: "StayLaws", jacobian: Floats) -> tuple[Floats, Floats, Floats]:
    """Of log p and log S, as (2, N, W + 1, r); of the ratio's logarithm; and of the mean stay."""
    log_chances, log_survivals, log_ratios = laws.log_tables()
    of_chances = np.einsum("dpn,pnr->ndr", laws.slopes(), jacobian)
    of_ratios = of_chances[:, -1] - of_chances[:, -2]
    of_chances = of_chances[:, :-1]
    of_survivals = of_chances.copy()
    of_survivals[:, -1] -= of_ratios * (np.exp(log_ratios) / np.expm1(log_ratios))[:, None]
    with np.errstate(invalid="ignore"):
        hazards = np.nan_to_num(np.exp(log_chances - log_survivals))[:, :, None]
        going_on = np.nan_to_num(np.exp(np.diff(log_survivals)))[:, :, None]
    for d in reversed(range(laws.window)):
        of_survivals[:, d] = hazards[:, d] * of_chances[:, d] + going_on[:, d] * of_survivals[:, d + 1]
    of_means = np.einsum("nd,ndr->nr", np.exp(log_survivals[:, 1:]), of_survivals[:, 1:])
    return np.stack([of_chances, of_survivals]), of_ratios, of_means


def slopes_of(model: ModelParts, basis: Floats) -> tuple[tuple[Floats, Floats, Floats], tuple[Any, Any, Floats]]:
    """The arguments `of_chain` and `of_emission` of hmmcore.stays.tangent, along moves of the table."""
    stays = model.stays
    assert stays is not None
    laws = model.stay_laws
    n = model.n_states
    r = basis.shape[1]
    check_size("the slopes of the durations", (2, n, laws.window + 1, r))
    jacobian = basis.reshape(len(basis) // n, n, r)
    first_emission_row = model.layout.first_emission_row(n)
    of_matrix = jacobian[n : 2 * n].swapaxes(0, 1)
    of_jumps = ratio(of_matrix, stays.matrix[:, :, None])
    log_ratios = laws.log_tables()[2][:, None]
    leaving = -np.expm1(log_ratios)
    of_leaving = np.zeros((n, r))  # it is a factor of the flows, if the stays are geometric
    if stays.durations is None:
        of_laws = np.zeros((2, n, 1, r))
        of_ratios = of_jumps[np.arange(n), np.arange(n)]
        of_leaving = -ratio(of_ratios * np.exp(log_ratios), leaving)
        of_means = -ratio(of_leaving, leaving)
    else:
        of_laws, of_ratios, of_means = _of_laws(laws, jacobian[2 * n : first_emission_row])
    of_first = ratio(jacobian[-1], model.initial[:, None])
    if model.is_stationary:
        law = stationary_law(stays.matrix)
        of_first = stationary_sensitivity(stays.matrix, law).T @ np.einsum("i,ijr->jr", law, of_matrix) + of_leaving
        of_first -= model.initial @ (of_first + of_means / stays.mean_durations[:, None])
    of_older = ratio(of_ratios * np.exp(log_ratios), leaving) * model.is_stationary
    of_states = np.stack([of_ratios, of_first, of_first + of_older])
    emitted = basis[first_emission_row * n : -n]
    slots, parameters = (np.ascontiguousarray(index, np.int64) for index in emitted.nonzero())
    return (of_laws, of_jumps, of_states), (slots, parameters, emitted[slots, parameters])
