"""The pictures of a fit, judged by what they draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import crossed_models
import hmmfast as hf

pyplot.switch_backend("agg")
STICKY = [[0.9, 0.1], [0.2, 0.8]]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def fitted(chain, family, length=2000):
    truth = crossed_models.model_of(chain, family)
    given = crossed_models.given(truth, crossed_models.inputs_for(length))
    y = truth.sample(length, 0, **given).observations.astype(float)
    y[50:53] = np.nan
    return hf.fit(y, truth, **given)


@pytest.mark.parametrize("family", crossed_models.FAMILIES)
def test_the_sum_follows_the_histogram(family):
    ax = hf.plot.densities(fitted("linear", family), Figure().subplots(), columns=0)
    *states, total = (line.get_ydata() for line in ax.lines)
    assert len(states) == 2
    assert_allclose(np.sum(states, axis=0), total)
    if ax.get_ylabel() == "probability":
        bars = np.array([bar.get_height() for bar in ax.patches])
    else:
        bars = ax.patches[0].get_data().values
        total = total.reshape(len(bars), -1).mean(axis=1)
    assert np.abs(np.cumsum(bars - total)).max() < 0.03 * bars.sum()


def test_each_curve_is_a_states_density_times_its_share():
    truth = hf.HMM(STICKY, hf.ZeroInflated([0.5, 0.1], hf.Gamma([2, 9], [8, 8])))
    y = truth.sample(600, 0).observations
    result = hf.fit(pd.DataFrame({"rain $": y}), truth)
    ax = hf.plot.densities(result)
    emission, shares = result.model.emission, result.model.smooth(y).posterior.mean(axis=0)
    x = ax.lines[0].get_xdata()[:, None]
    laws = stats.gamma.pdf(x, emission.emission.shapes, scale=emission.emission.means / emission.emission.shapes)
    assert_allclose(
        np.transpose([line.get_ydata() for line in ax.lines[:2]]), laws * shares * (1 - emission.zero_probs), atol=1e-3
    )
    assert f"{np.mean(y == 0):.1%} seen" in ax.texts[0].get_text() and ax.get_xlabel() == r"rain \$"
    ax.figure.canvas.draw()


def test_a_wild_value_is_counted_and_not_drawn():
    y = np.append(np.random.default_rng(0).normal(size=300), 1e6)
    ax = hf.plot.densities(hf.fit(y, 1, "student_t"))
    assert ax.get_xlim()[1] < 5 and "1 beyond the axis" in ax.get_xlabel()


def test_columns_that_are_constant_or_empty_still_draw():
    y = np.column_stack([np.ones(30), np.full(30, np.nan), np.arange(30), np.zeros(30)])
    result = hf.fit(y, hf.HMM([[1.0]], hf.Gaussian(np.zeros((1, 4)), np.ones((1, 4)))))
    assert len(hf.plot.densities(result).figure.axes) == 4 and len(hf.plot.residuals(result).figure.axes) == 8


def test_residuals_pair_only_the_steps_of_one_sequence():
    rng = np.random.default_rng(0)
    first = rng.normal(size=400)
    frame = pd.DataFrame({"y": np.append(first, first), "id": np.tile(np.arange(400), 2)})
    quantiles, correlations = hf.plot.residuals(hf.fit(frame, 1, by="id")).figure.axes
    assert_allclose(correlations.collections[0].get_segments(), [[[1, 0], [1, 1]]], atol=1e-9)
    drawn = quantiles.lines[1].get_ydata()
    assert_allclose(drawn[[0, -1]], stats.zscore(first)[[first.argmin(), first.argmax()]], atol=1e-6)


def test_the_band_of_autocorrelations_has_room_on_both_sides():
    ax = hf.plot.residuals(hf.fit(np.random.default_rng(0).normal(size=400), 1)).figure.axes[1]
    low, high = ax.get_ylim()
    assert low == -high and high > max(bar.get_height() for bar in ax.patches)


def test_the_elk_go_from_their_file_to_intervals_and_three_plots(data_folder):
    elk = pd.read_csv(data_folder / "elk_steps.csv")
    families = {"step": "zero_inflated_gamma", "angle": "von_mises"}
    result = hf.fit(elk, 2, families, on={"transition": ["dist_water_std"]}, by="ID")
    slopes = result.to_frame().filter(like="dist_water_std", axis=0)
    drawn = hf.plot.densities(result), hf.plot.residuals(result), hf.plot.transitions(result)

    published = np.array([-0.3598, 1.0778]) + np.outer([-1.96, 1.96], [0.254, 0.464])  # in moveHMM's guide
    assert_allclose(slopes[["lower", "upper"]].T, published, atol=0.03)
    assert [len(ax.figure.axes) for ax in drawn] == [2, 4, 4]


def test_residuals_of_counts_lie_on_the_line():
    x, y = hf.plot.residuals(fitted("constant", "bernoulli"), columns=[2]).lines[1].get_data()
    assert np.abs(x - y)[np.abs(x) < 2].max() < 0.15


def test_transitions_are_the_models_own_with_their_intervals():
    result = fitted("linear", "hamilton", 500)
    axes = hf.plot.transitions(result, "v").figure.axes
    x, y = axes[1].lines[0].get_data()
    at = {"u": np.full(len(x), crossed_models.inputs_for(500)["u"][1:].mean()), "v": x}
    wanted = result.derive(lambda model: model.transition_at(at)[:, 0, 1])
    band = axes[1].collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(y, wanted.estimate)
    assert_allclose([band.min(), band.max()], [wanted.lower.min(), wanted.upper.max()])
    with pytest.raises(ValueError, match="depend on: 'u', 'v'"):
        hf.plot.transitions(result)


def test_rates_are_drawn_against_the_gap():
    result = fitted("rates", "gaussian", 500)
    ax = hf.plot.transitions(result)
    gaps, stays = ax.lines[0].get_data()
    assert stays[0] == 1 and stays[-1] == pytest.approx(result.model.transition_at({"time": [0, gaps[-1]]})[1, 0, 0])
    assert ax.figure.axes[-1].get_xlabel() == "gap in time"


def test_misuse_is_named():
    result = fitted("constant", "gaussian", 100)
    with pytest.raises(TypeError, match=r"what hf\.fit returns"):
        hf.plot.densities(result.model)
    with pytest.raises(ValueError, match="depend on no input"):
        hf.plot.transitions(result, "u")
    with pytest.raises(ValueError, match="columns has 'speed'"):
        hf.plot.residuals(result, columns="speed")
    with pytest.raises(ValueError, match="there are 2 panels"):
        hf.plot.residuals(result, Figure().subplots())


def test_named_states_are_called_by_their_names():
    truth = crossed_models.model_of("linear", "gaussian").with_state_names(["calm", "$wild$"])
    given = crossed_models.given(truth, crossed_models.inputs_for(500))
    y = truth.sample(500, 0, **given).observations
    result = hf.fit(y, truth, **given)
    names = ["calm", r"\$wild\$"]

    def legend(ax):
        return [text.get_text() for text in ax.get_legend().get_texts()]

    assert legend(hf.plot.densities(result)) == [*names, "sum"]
    assert legend(hf.plot.series(y, result.model.viterbi(y, **given))) == names
    assert [tick.get_text() for tick in hf.plot.posterior(result.model.smooth(y, **given)).get_yticklabels()] == names
    assert hf.plot.transitions(result, "v").figure.axes[1].get_title() == " → ".join(names)
