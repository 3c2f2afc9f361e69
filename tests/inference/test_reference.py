"""The reference against the definitions: sums and maxima over every path."""

import itertools

import numpy as np
import pytest

import reference
from models import FAMILIES, STRUCTURES, example


def enumerate_paths(model, y):
    paths = np.array(list(itertools.product(range(model.n_states), repeat=len(y))))
    emitted = reference.log_densities(model, y)[np.arange(len(y)), paths].sum(axis=1)
    moved = reference.log(model.transition)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, np.log(model.initial)[paths[:, 0]] + moved + emitted


def marginal(model, y, t):
    paths, log_probs = enumerate_paths(model, y)
    return np.bincount(paths[:, t], np.exp(log_probs - reference.log_sum(log_probs)))


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("family", FAMILIES)
def test_reference_equals_enumeration(family, structure):
    model, y = example(family, 3, 5, structure, missing=0.15)
    log_likelihood, predicted, filtered, posterior = reference.forward_backward(model, y)
    paths, log_probs = enumerate_paths(model, y)
    assert log_likelihood == pytest.approx(reference.log_sum(log_probs), rel=1e-12)
    assert reference.viterbi(model, y).tolist() == paths[np.argmax(log_probs > log_probs.max() - 1e-10)].tolist()
    assert reference.path_log_prob(model, y, paths[log_probs.argmax()]) == pytest.approx(log_probs.max())
    for t in range(len(y)):
        unseen = y[: t + 1].copy()
        unseen[t] = np.nan
        np.testing.assert_allclose(predicted[t], marginal(model, unseen, t), rtol=1e-10)
        np.testing.assert_allclose(filtered[t], marginal(model, y[: t + 1], t), rtol=1e-10)
        np.testing.assert_allclose(posterior[t], marginal(model, y, t), rtol=1e-10)
