"""States with names."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast as hf

TEXT = "the/D dog/N barks/V . a/D dog/N sees/V the/D cat/N . cats/N sleep/V . the/D cat/N sees/V a/D dog/N"
ROWS = [(at, *word.split("/")) for at, line in enumerate(TEXT.split(" . ")) for word in line.split()]
CORPUS = pd.DataFrame(ROWS, columns=["sentence", "word", "tag"])
WORDS, TAGS = CORPUS[["sentence", "word"]], CORPUS["tag"]
SENTENCES = [own for _, own in CORPUS.groupby("sentence")]
NAMED = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Gaussian([0, 4], [1, 2]), state_names=["rest", "run"])


@pytest.mark.parametrize(
    ("y", "keywords"),
    [
        (WORDS, {"known_states": TAGS, "by": "sentence"}),
        (WORDS, {"known_states": list(TAGS), "by": "sentence"}),
        (WORDS, {"known_states": TAGS.to_numpy(str), "by": "sentence"}),
        (WORDS, {"known_states": "".join(TAGS), "by": "sentence", "start": 3}),
        (CORPUS, {"known_states": "tag", "by": "sentence"}),
        (
            CORPUS.iloc[np.argsort(CORPUS.groupby("sentence").cumcount(), kind="stable")],
            {"known_states": "tag", "by": "sentence"},
        ),
        (pl.DataFrame(CORPUS.to_dict("list")), {"known_states": "tag", "by": "sentence"}),
        ([own[["word", "tag"]] for own in SENTENCES], {"known_states": "tag"}),
        ([own["word"].to_numpy() for own in SENTENCES], {"known_states": [list(own["tag"]) for own in SENTENCES]}),
        ([own["word"] for own in SENTENCES], {"known_states": ["".join(own["tag"]) for own in SENTENCES]}),
    ],
)
def test_a_tagger_is_a_count(y, keywords):
    model = hf.fit(y, **keywords).model
    assert model.state_names == ("D", "N", "V")
    assert_allclose(model.transition, [[0, 1, 0], [0, 0, 1], [1, 0, 0]], atol=1e-9)
    assert model.emission.probs[0, model.emission.symbols.index("the")] == pytest.approx(3 / 5)
    keywords.pop("start", None)
    assert model.viterbi(y, **keywords).log_prob == pytest.approx(model.log_likelihood(y, **keywords))


def test_names_reach_every_result(tmp_path):
    result = hf.fit(CORPUS, known_states="tag", by="sentence", unknown="missing", prior=0.1)
    result.model.save(tmp_path / "tagger.json")
    model = pickle.loads(pickle.dumps(hf.load(tmp_path / "tagger.json")))
    new = pd.DataFrame({"word": ["the", "fox", "sleep", "a", "cat"], "sentence": [0, 0, 0, 1, 1]})
    path = model.viterbi(new, by="sentence")
    assert path.states.tolist() == [0, 1, 2, 0, 1]
    assert list(path.segments()["state"]) == list(path.to_frame()["state"]) == list("DNVDN")
    assert list(path.split()[1].segments()["state"]) == ["D", "N"]
    assert list(model.viterbi(new["word"].to_numpy()).segments().state) == list("DNVDN")
    assert list(model.smooth(new[["word"]]).to_frame()) == ["posterior_D", "posterior_N", "posterior_V"]
    assert {"transition[D, N]", "probs[V, barks]"} <= set(result.to_frame().index)
    assert model.with_parameters(model.parameters).state_names == ("D", "N", "V")
    assert hf.fit(CORPUS, model, known_states="tag", by="sentence").model.state_names == ("D", "N", "V")
    assert hf.RecursiveEstimator(model, memory=100).model.state_names == ("D", "N", "V")


@pytest.mark.parametrize(
    ("labels", "n_states", "names"),
    [
        ([1, 2, 3], None, (1, 2, 3)),
        ([1, 2, 3], 3, (1, 2, 3)),
        ([10.0, 20.0, np.nan], None, (10, 20)),
        ([0, 1, -1], None, None),
        ([1, 2, None], 3, None),
        ([True, False, True], None, None),
        (["wake", None, "REM"], None, ("REM", "wake")),
        (["wake", "", "REM"], 3, ("REM", "wake", "other 1")),
        (pd.Categorical(["high", "low", None], ["low", "mid", "high"]), None, ("low", "high")),
        (pd.array(["b", pd.NA, "a"], "string"), None, ("a", "b")),
    ],
)
def test_labels_of_any_kind(labels, n_states, names):
    known = pd.Series(labels).repeat(30)
    y = np.repeat([0, 5, 10], 30) + np.random.default_rng(0).normal(size=90)
    model = hf.fit(y, n_states, known_states=known).model
    assert model.state_names == names
    found = model.viterbi(y, known_states=known).to_frame()["state"].to_numpy()
    is_given = (known.notna() & ~known.astype(object).isin(["", -1])).to_numpy()
    assert found[is_given].tolist() == known[is_given].tolist()


def test_known_states_by_name_or_by_number():
    y = [0.1, 0.2, -0.3]
    by_number = NAMED.smooth(y, known_states=[-1, 1, -1]).posterior
    assert_array_equal(NAMED.smooth(y, known_states=[None, "run", None]).posterior, by_number)
    assert by_number[1, 1] == 1
    for chunk in (0.5, y):
        assert "filtered_run" in hf.Filter(NAMED).update(chunk).to_frame()


def test_a_skipped_sequence_has_no_name():
    model = hf.HMM(np.eye(2), hf.Categorical(np.eye(2)), [0.5, 0.5], state_names="ab")
    path = model.viterbi([0, 1, 1], [2, 1], on_impossible="skip")
    assert list(path.segments().state) == [None, "b"]


def test_only_axes_of_states_take_their_names():
    emission = hf.Independent(
        hf.Gaussian([[0, 1], [2, 3]], [[1, 2]]), hf.Gamma(hf.Linear([0, 1], [[1], [2]], ["x"]), 2)
    )
    model = hf.HMM([[0, 1], [1, 0]], emission, durations=hf.Poisson([1, 2]), columns=list("abc"), state_names="PQ")
    labels = model.parameter_labels
    assert labels[:2] == ["durations.rates[P]", "durations.rates[Q]"]
    assert sum("[Q, b]" in label for label in labels) == 1
    assert {"c.means.slopes[Q, x]", "c.shapes"} <= set(labels)
    hamilton = hf.HMM(NAMED.transition, hf.Hamilton([0, 1], [0.1, 0.2], 1), state_names="PQ")
    assert hamilton.parameter_labels[:6] == [
        *("transition[P, Q]", "transition[Q, P]", "means[P]", "means[Q]", "coefficients[0]", "coefficients[1]")
    ]


def test_a_notebook_shows_models_and_results_as_tables():
    model = NAMED.with_state_names(["<b>", "run"])
    assert "transition[&lt;b&gt;, run]" in model._repr_html_()
    y = pd.Series(np.full(1000, 4.0), pd.date_range("2020-01-01", periods=1000))
    for result in (model.viterbi(y), model.smooth(y), model.filter(y), model.tangent(y), model.smooth(y[:0])):
        shown = result._repr_html_()
        assert "<b>" not in shown and shown.count("<tr>") == 1 + min(10, len(result.to_frame()))
    assert "2020-01-10" in model.viterbi(y)._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.fit([1.0, 2]), "needs a number of states"),
        (lambda: hf.fit([1.0, 2], known_states=[None, None]), "needs a number of states"),
        (lambda: hf.fit(WORDS, 2, known_states=TAGS, by="sentence"), "3 labels"),
        (lambda: hf.fit(np.arange(2000), known_states=np.arange(2000)), "2,000 labels"),
        (lambda: hf.fit(CORPUS, known_states="Tag", by="sentence"), "only the columns"),
        (lambda: hf.fit(WORDS, known_states=TAGS[1:], by="sentence"), "but y has 15"),
        (lambda: NAMED.viterbi([0, 1], known_states=["rest", "walk"]), "has 'walk', but the model's states are"),
        (lambda: NAMED.with_state_names(None).viterbi([0], known_states=["rest"]), "have no names"),
        (lambda: NAMED.with_state_names(["a", "a"]), r"state_names\[1\] is 'a', which comes twice"),
        (lambda: NAMED.with_state_names(["a"]), "has 1 names"),
        (lambda: NAMED.with_state_names(["a", ""]), "not known"),
    ],
)
def test_bad_labels_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
