"""Properties of any model, with zeros and tiny entries anywhere."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hmmfast as hf
import reference

WEIGHTS = st.sampled_from([0, 1e-250, 1e-130, 1e-9, 0.3, 1, 1, 2])


@st.composite
def problems(draw):
    n, n_symbols = draw(st.integers(1, 10)), draw(st.integers(1, 4))

    def rows(*shape):
        weights = draw(arrays(float, shape, elements=WEIGHTS, fill=st.nothing()))
        weights[weights.sum(axis=1) == 0] = 1
        return weights / weights.sum(axis=1, keepdims=True)

    model = hf.HMM(rows(n, n), hf.Categorical(rows(n, n_symbols)), rows(1, n)[0])
    runs = draw(
        st.lists(st.tuples(st.sampled_from([np.nan, *range(n_symbols)]), st.integers(1, 90)), min_size=1, max_size=12)
    )
    return model, np.repeat(*zip(*runs, strict=True))


@given(problems())
def test_agrees_with_the_reference_or_both_find_it_impossible(problem):
    model, y = problem
    log_likelihood, _, filtered, posterior = reference.forward_backward(model, y)
    assert model.log_likelihood(y) == pytest.approx(log_likelihood, rel=1e-11, abs=1e-11)
    if posterior is None:
        with pytest.raises(hf.ImpossibleSequenceError) as caught:
            model.viterbi(y)
        index = caught.value.index
        assert model.log_likelihood(y[:index]) > model.log_likelihood(y[: index + 1]) == -np.inf
        return
    np.testing.assert_allclose(model.filter(y).filtered, filtered, atol=1e-9)
    np.testing.assert_allclose(model.smooth([y] * 9).posterior, np.tile(posterior, (9, 1)), atol=1e-9)
    best = reference.path_log_prob(model, y, reference.viterbi(model, y))
    assert model.viterbi(y).log_prob == pytest.approx(best, abs=1e-6)


@given(problems())
def test_the_scores_sum_to_the_gradient(problem):
    model, y = problem
    if model.log_likelihood(y) > -np.inf:
        # Each parameter is scaled by the smallest probability that it moves, which bounds its score.
        rows = {"transition": model.transition, "probs": model.emission.probs}
        scale = [
            min(p for p in rows[name.split("[")[0]][int(name.split("[")[1].split(",")[0])] if p)
            for name in model.parameter_names
        ]
        np.testing.assert_allclose(model.tangent(y).scores.sum(axis=0) * scale, model.gradient(y) * scale, atol=1e-7)


@given(problems(), st.integers(0, 1000))
def test_the_likelihood_factorises_at_any_cut(problem, cut):
    model, y = problem
    stream = hf.Filter(model)
    if model.log_likelihood(y) > -np.inf:
        total = stream.update(y[:cut]).log_likelihood + stream.update(y[cut:]).log_likelihood
        assert total == pytest.approx(model.log_likelihood(y), rel=1e-12, abs=1e-12)
