"""What other packages need: rows that do not sum to one, and ties broken from the end."""

from types import SimpleNamespace

import numpy as np
import pytest

import hmmfast as hf
import models
import reference
from hmmcore import smoother, viterbi
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.transitions.chain import Chain


def traced_back(log_transition, log_initial, densities, prefers_last):
    values = [log_initial + densities[0]]
    for density in densities[1:]:
        values.append((values[-1][:, None] + log_transition).max(axis=0) + density)
    path = [values[-1].argmax()]
    for value in values[-2::-1]:
        arrivals = value + log_transition[:, path[-1]]
        path.append(len(value) - 1 - arrivals[::-1].argmax() if prefers_last else arrivals.argmax())
    return values[-1].max(), path[::-1]


@pytest.mark.parametrize("prefers_last", [False, True])
@pytest.mark.parametrize("n", [1, 2, 4, 7, 20, 140])
@pytest.mark.parametrize("lengths", [[60], [25] * 9 + [1, 3], [9000]])
@pytest.mark.parametrize("floor", [None, -np.inf, -40])
def test_ties_are_broken_as_the_host_breaks_them(n, lengths, floor, prefers_last):
    rng = np.random.default_rng(n)
    lengths = lengths if n < 100 else np.minimum(lengths, 100)
    # Whole numbers of bits tie exactly however they are added; other numbers show that the rounding is the host's.
    unit = np.log(2) if max(lengths) > 5000 else 0.1
    moves, first, densities = (-rng.integers(1, 4, shape) * 1.0 for shape in ((n, n), n, (sum(lengths), n)))
    if floor is not None:
        moves[abs(np.subtract(*np.indices((n, n)))) > 1] = floor
    offsets, states = np.cumsum([0, *lengths]), np.empty(sum(lengths), np.uint16)
    log_probs = viterbi.viterbi_forward(
        moves * unit, first * unit, Precomputed(n), densities * unit, offsets, 0, states, prefers_last
    )
    scale = 1 if max(lengths) > 5000 else unit
    for log_prob, start, end in zip(log_probs, offsets, offsets[1:], strict=False):
        expected, path = traced_back(moves * scale, first * scale, densities[start:end] * scale, prefers_last)
        assert states[start:end].tolist() == path
        assert log_prob == pytest.approx(expected * unit / scale, rel=1e-12)


@pytest.mark.parametrize("prefers_last", [False, True])
def test_impossible_data_gives_minus_infinity(prefers_last):
    densities = np.tile(reference.log(np.eye(2)), (9, 1))
    arguments = reference.log(np.eye(2)), np.zeros(2), Precomputed(2), densities, np.arange(0, 19, 2), 0
    assert (viterbi.viterbi_forward(*arguments, np.empty(18, int), prefers_last) == -np.inf).all()


@pytest.mark.parametrize("structure", ["dense", "left_to_right"])
@pytest.mark.parametrize(("n", "lengths"), [(3, [3000]), (3, [7] * 20), (12, [50])])
def test_rows_need_not_sum_to_one(structure, n, lengths):
    model, y = models.example("precomputed", n, sum(lengths), structure, spacing=4)
    weights = model.transition * np.linspace(0.1, 0.9, n)[:, None]
    leaky = SimpleNamespace(transition=weights, initial=model.initial / 2, emission=hf.Precomputed())
    posterior, offsets = np.empty(y.shape), np.cumsum([0, *lengths])
    arguments = Chain(weights, leaky.initial), Precomputed(n), y, offsets, 0
    log_likelihoods = smoother.smooth(*arguments, posterior)
    expected = [reference.forward_backward(leaky, part) for part in np.split(y, offsets[1:-1])]
    np.testing.assert_allclose(log_likelihoods, [each[0] for each in expected], rtol=1e-12)
    np.testing.assert_allclose(posterior, np.vstack([each[3] for each in expected]), atol=1e-11)
    leaving = (smoother.expect(*arguments)[1] * weights).sum(axis=1)
    np.testing.assert_allclose(leaving, np.delete(posterior, offsets[1:] - 1, axis=0).sum(axis=0), atol=1e-9)
