"""The estimators under scikit-learn's own checks and tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hmmfast as hf
from hmmfast.sklearn import HMMClassifier, HMMEstimator

SLOW, FAST = [[0.95, 0.05], [0.05, 0.95]], [[0.3, 0.7], [0.7, 0.3]]
X, STATES = hf.HMM(SLOW, hf.Gaussian([[0, 100], [4, 140]], [[1, 100], [1, 100]])).sample(400, 0)
NEED_INDEPENDENT_ROWS = {"check_methods_sample_order_invariance", "check_methods_subset_invariance"}


@pytest.mark.parametrize(("kind", "failing"), [(HMMEstimator, NEED_INDEPENDENT_ROWS), (HMMClassifier, set())])
def test_the_estimator_checks(kind, failing):
    outcomes = check_estimator(kind(restarts=0), on_fail=None, on_skip=None)
    assert {own["check_name"] for own in outcomes if own["status"] == "failed"} == failing
    assert sum(own["status"] == "passed" for own in outcomes) > 30


def test_it_gives_what_fit_gives():
    estimator = HMMEstimator(2, "gaussian", prior=1, restarts=1).fit(X, lengths=[150, 250])
    model = hf.fit(X, 2, "gaussian", prior=1, restarts=1, lengths=[150, 250]).model
    assert_array_equal(estimator.predict(X), model.viterbi(X).states)
    assert_array_equal(estimator.predict_proba(X, [1, 399]), model.smooth(X, [1, 399]).posterior)
    assert estimator.score(X) == model.log_likelihood(X)


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), HMMEstimator(restarts=0))
    search = GridSearchCV(pipeline, {"hmmestimator__n_states": [1, 2]}, cv=TimeSeriesSplit(3)).fit(X)
    assert search.best_params_ == {"hmmestimator__n_states": 2} and (search.predict(X) == STATES).mean() > 0.99


def test_a_frame_keeps_its_labels_inputs_and_sequences():
    frame = pd.DataFrame(
        {"a": X[:, 0], "word": np.where(STATES, "on", "off"), "x": X[:, 1], "id": np.arange(400) // 100}
    )
    family = {"a": "gaussian", "word": "categorical"}
    options = {"on": {"a.means": ["x"]}, "by": "id", "restarts": 0, "prior": 1}
    scores = cross_val_score(HMMEstimator(2, family, **options), frame, groups=frame.id, cv=GroupKFold(4))
    assert scores.sum() == pytest.approx(hf.select(frame, [2], family, criterion="cv", **options).cv[2])


def test_classes_that_differ_only_in_their_dynamics():
    labels = np.tile(["slow", "fast", "fast"], 10)
    models = {name: hf.HMM(matrix, hf.Gaussian([0, 3], 1)) for name, matrix in (("slow", SLOW), ("fast", FAST))}
    sequences = [models[label].sample(40 + seed, seed).observations for seed, label in enumerate(labels)]
    assert cross_val_score(HMMClassifier(restarts=1), sequences, labels, cv=3).mean() > 0.95
    classifier = HMMClassifier(restarts=1).fit(np.array([own[:40, None] for own in sequences]), labels)
    assert classifier.score(sequences, labels) > 0.95
    assert_allclose(classifier.predict_proba([np.full(3, np.nan)]), [[2 / 3, 1 / 3]])


def test_a_symbol_that_one_class_lacks_counts_against_it():
    classifier = HMMClassifier(1, unknown="missing").fit(["aab", "aba", "acb", "bcca"], [0, 0, 1, 1])
    assert classifier.predict(["aaac", "aaaz"]).tolist() == [1, 0]


def test_misuse_is_named():
    with pytest.raises(ValueError, match="X has 2 sequences, but y has 3"):
        HMMClassifier().fit([X, X], [0, 1, 1])
    with pytest.raises(ValueError, match="X must hold sequences"):
        HMMClassifier().fit([1.0, 2.0], [0, 1])
    with pytest.raises(ValueError, match="takes no by"):
        HMMClassifier(by="id").fit([X, X], [0, 1])
