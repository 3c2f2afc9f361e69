"""Cross-validation, lists of start models, and criteria that count the same observations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import crossed_models
import hmmfast as hf

STICKY = [[0.95, 0.05], [0.1, 0.9]]
COUNTS = hf.HMM(STICKY, hf.Poisson([2, 9]))


def one_state(order):
    return hf.HMM([[1.0]], hf.Autoregressive([0], np.zeros((1, order)), [1]) if order else hf.Gaussian([0], [1]))


def test_whole_sequences_are_scored_by_fits_to_the_others():
    sequences = [COUNTS.sample(length, length).observations for length in (60, 50, 40)]
    frame = pd.DataFrame({"y": np.concatenate(sequences), "id": np.repeat([0, 1, 2], [60, 50, 40])})
    mingled = frame.iloc[np.argsort(frame.groupby("id").cumcount(), kind="stable")]
    table = hf.select(mingled, [COUNTS], by="id", criterion="cv", prior=1)
    fits = [hf.fit(sequences[:at] + sequences[at + 1 :], COUNTS, prior=1) for at in range(3)]
    assert table.cv[0] == pytest.approx(
        sum(fit.model.log_likelihood(y) for fit, y in zip(fits, sequences, strict=True))
    )


def test_blocks_are_scored_given_their_past():
    y = COUNTS.sample(80, 0).observations.astype(float)
    total = 0
    for fold in range(2):
        model = hf.fit(np.where(np.arange(80) // 10 % 2 == fold, np.nan, y), COUNTS).model
        firsts = range(10 * fold, 80, 20)
        total += sum(model.log_likelihood(y[: first + 10]) - model.log_likelihood(y[:first]) for first in firsts)
    assert hf.select(y, [COUNTS], criterion="cv", folds=2).cv[0] == pytest.approx(total)


def test_missing_steps_do_not_count_towards_a_fold():
    y = COUNTS.sample(100, 0).observations.astype(float)
    alone, padded = (hf.select(own, [COUNTS], criterion="cv") for own in (y, [y, np.full(300, np.nan)]))
    assert padded.cv[0] == pytest.approx(alone.cv[0], abs=0.5)


def test_it_finds_the_number_of_states_and_shows_its_table():
    table = hf.select(COUNTS.sample(500, 0).observations, [1, 2, 4], "poisson", criterion="cv", restarts=0)
    assert table.best is table.fits[2] and table.to_frame().cv.tolist() == list(table.cv.values())
    assert "best by CV" in repr(table).splitlines()[2] and table._repr_html_().count("<tr>") == 4


def test_labels_and_rare_symbols_reach_every_fold():
    states = np.arange(200) // 20 % 2
    words = np.where(states, "b", "a").astype(object)
    words[7] = "rare"
    table = hf.select(words, [2], known_states=states, criterion="cv")
    assert -100 < table.cv[2] < table.best.log_likelihood


@pytest.mark.parametrize(
    ("chain", "family"),
    [("linear", "regression"), ("linear initial", "glm"), ("rates", "hamilton"), ("constant", "vector autoregression")],
)
def test_held_out_data_costs_about_a_nat_for_each_parameter(chain, family):
    truth = crossed_models.model_of(chain, family)
    given = crossed_models.given(truth, crossed_models.inputs_for(600))
    y = truth.sample(600, 0, **given).observations
    for lengths in (None, [20] * 30):
        table = hf.select(y, [truth], criterion="cv", lengths=lengths, **given)
        assert 0.3 < (table.best.log_likelihood - table.cv[0]) / table.best.n_parameters < 3


@pytest.mark.parametrize("lengths", [[90], [40, 50]])
def test_every_order_scores_the_same_steps(lengths):
    y = np.random.default_rng(0).normal(size=90)
    table = hf.select(y, [one_state(order) for order in (0, 1, 3)], lengths=lengths)
    steps = np.flatnonzero(np.concatenate([np.arange(length) for length in lengths]) >= 3)
    for order, result in zip((0, 1, 3), table, strict=True):
        design = np.column_stack([np.ones(len(steps)), *(y[steps - lag] for lag in range(1, order + 1))])
        errors = y[steps] - design @ np.linalg.lstsq(design, y[steps], rcond=None)[0]
        assert result.log_likelihood == pytest.approx(stats.norm.logpdf(errors, scale=errors.std()).sum(), abs=1e-5)
        assert result.n_observations == len(steps) and len(result.pseudo_residuals()) == 90


@pytest.mark.parametrize("criterion", ["aic", "cv"])
def test_the_choice_of_order_does_not_depend_on_units(criterion):
    y = hf.HMM(STICKY, hf.Hamilton([0, 4], [0.6], 1)).sample(300, 0).observations
    found = []
    for unit in (1, 1e6):
        emissions = [hf.Gaussian([0, 4 * unit], unit**2)]
        emissions += [hf.Hamilton([0, 4 * unit], np.zeros(order), unit**2) for order in (1, 4)]
        table = hf.select(y * unit, [hf.HMM(STICKY, own) for own in emissions], criterion=criterion)
        assert table.best is table.fits[1]
        found.append(np.diff(table.to_frame()[criterion]))
    assert_allclose(*found, atol=0.01)


def test_what_cannot_be_compared_is_refused():
    y = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.raises(ValueError, match="observe different columns"):
        hf.select(pd.DataFrame(y, columns=["a", "b"]), [one_state(0).with_columns([name]) for name in "ab"])
    y[40:50] = np.nan
    with pytest.raises(ValueError, match="part the sequences at long gaps"):
        hf.select(y[:, 0], [hf.HMM(STICKY, hf.Hamilton([0, 1], np.zeros(order), 1)) for order in (1, 2)])
    with pytest.raises(TypeError, match="only one kind"):
        hf.select(y, [2, COUNTS])
    with pytest.raises(ValueError, match="too few for 5 folds"):
        hf.select(y[:6], [1], criterion="cv")
    with pytest.raises(ValueError, match="folds"):
        hf.select(y, [1], criterion="cv", folds=1)
