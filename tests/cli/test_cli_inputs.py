"""Models with inputs, with a family for each column, or with uneven times."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crossed_models
import hmmfast as hf
from hmmfast.emissions.lookup import BY_FAMILY_NAME

LEAVING = hf.Linear([[0, -2.0], [-1.5, 0]], [[[0], [0.8]], [[-0.7], [0]]], on=["water"])
STEPS = hf.ZeroInflated([0.05, 0.01], hf.Gamma([0.4, 3], [2, 3]))
CALLS = hf.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], ["bark", "grunt", "none"])
HERD = hf.HMM(
    LEAVING, hf.Independent(STEPS, hf.VonMises([3, 0], [1, 2]), CALLS), [0.5, 0.5], columns=["step", "angle", "call"]
)
TREND = hf.HMM([[0.9, 0.1], [0.2, 0.8]], hf.Gaussian(hf.Linear([0, 3], [[1], [-1]], on=["x"]), 1), columns=["y"])
DRIVEN = hf.HMM(LEAVING, hf.Gaussian([0, 3], 1), [0.5, 0.5], columns=["y"])
VISITS = hf.HMM(hf.Rates([[0, 0.3], [0.2, 0]], "years"), hf.Gaussian([0, 3], 1), [0.5, 0.5], columns=["y"])
FAMILIES = {"step": "zero_inflated_gamma", "angle": "von_mises", "call": "categorical"}
FLAGS = "--by ID " + " ".join(f"--family {column}={name}" for column, name in FAMILIES.items())


def herd(length=300):
    """Three animals whose rows are interleaved. No step needs an animal's first input."""
    rng = np.random.default_rng(0)
    frames = []
    for name in "abc":
        water = rng.normal(size=length).round(3)
        frame = pd.DataFrame(HERD.sample(length, rng, inputs=water).observations, columns=list(HERD.columns))
        frame = frame.astype({"step": float, "angle": float}).round(4).assign(ID=name, water=water, t=range(length))
        frame.loc[0, ["angle", "water"]] = np.nan
        frames.append(frame)
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def visits(length=200):
    years = np.random.default_rng(1).integers(1, 9, length).cumsum() / 4
    return pd.DataFrame({"years": years, "y": VISITS.sample(length, 0, inputs=years).observations.round(4)})


def states_in(path):
    return pd.read_csv(path)["state"].to_numpy()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_mixed_columns_with_inputs_match_the_library(run, batching, suffix):
    frame = herd()
    getattr(frame, f"to_{suffix}")(f"herd.{suffix}", index=False)
    on = "--on transition=WATER --on Step.means=t"
    command = f"segment herd.{suffix} -k 2 {FLAGS} {on} --restarts 0 --steps -o own.csv --save-model m.json"
    assert run(command).status == 0
    model = hf.load("m.json")
    on = {"transition": ["water"], "step.means": ["t"]}
    expected = hf.fit(frame, 2, FAMILIES, by="ID", on=on, restarts=0).model
    np.testing.assert_allclose(model.parameters, expected.parameters)
    assert (model.columns, model.transition.on) == (HERD.columns, ("water",))

    assert run(f"decode m.json herd.{suffix} --by ID --steps -o again.csv --posteriors laws.npy").status == 0
    grouped = frame.sort_values("ID", kind="stable")
    np.testing.assert_array_equal(states_in("own.csv"), model.viterbi(grouped, by="ID").states)
    assert Path("again.csv").read_text() == Path("own.csv").read_text()
    np.testing.assert_allclose(np.load("laws.npy"), model.smooth(grouped, by="ID").posterior, atol=1e-12)


@pytest.mark.parametrize("family", crossed_models.FAMILIES)
@pytest.mark.parametrize("chain", ["constant", "linear", "linear initial", "rates"])
def test_every_model_is_shown_sampled_and_decoded(run, batching, chain, family):
    model = crossed_models.model_of(chain, family)
    model.save("m.json")
    assert run("info m.json").status == 0
    inputs = pd.DataFrame(crossed_models.inputs_for(150))
    inputs.to_csv("x.csv", index=False)
    source = "x.csv" if model.core.reader.inputs.keys else "-n 150"
    assert run(f"sample m.json {source} --seed 1 -o y.csv").status == 0
    table = pd.read_csv("y.csv")
    names = [name for name in table if name.startswith("value")]
    columns = " ".join(f"-c {name}" for name in names)
    assert run(f"decode m.json y.csv {columns} -o states.npy --posteriors laws.npy") == (0, "", "")
    given = crossed_models.given(model, inputs)
    np.testing.assert_array_equal(np.load("states.npy"), model.viterbi(table[names], **given).states)
    np.testing.assert_allclose(np.load("laws.npy"), model.smooth(table[names], **given).posterior, atol=1e-12)


@pytest.mark.parametrize("family", sorted(BY_FAMILY_NAME.keys() - {"multinomial"}))
def test_every_family_is_fitted_and_learnt_by_name(run, family):
    rng = np.random.default_rng(0)
    y = rng.beta(2, np.repeat([2, 9], 60)).round(4)
    y = (y > 0.3) * 1.0 if BY_FAMILY_NAME[family].is_discrete else y
    files = {"y.csv": "y\n" + "\n".join(map(str, y))}
    assert run(f"segment y.csv -k 2 --family {family} --restarts 0 --save-model m.json", files).status == 0
    expected = hf.fit(y, 2, family, lengths=[120], restarts=0).model
    np.testing.assert_allclose(hf.load("m.json").parameters, expected.parameters)
    assert run(f"learn y.csv -k 2 --family {family} -o m.json").status == 0


def test_uneven_times(run, batching):
    frame = visits()
    frame.to_csv("v.csv", index=False)
    frame.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    assert run("fit v.csv -k 2 --time years --rates --restarts 0 -o m.json").status == 0
    model = hf.load("m.json")
    np.testing.assert_allclose(model.parameters, hf.fit(frame, 2, time="years", restarts=0).model.parameters)
    for source in ("v.csv", "shuffled.csv --sort"):
        assert run(f"decode m.json {source} --steps -o steps.csv").status == 0
        np.testing.assert_array_equal(states_in("steps.csv"), model.viterbi(frame).states)
        np.testing.assert_array_equal(pd.read_csv("steps.csv")["label"], frame.years)
    assert run("fit v.csv -k 2 --time years --restarts 0 -o plain.json").status == 0
    assert isinstance(hf.load("plain.json").transition, np.ndarray)


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M"])
def test_dates_count_in_days(run, spelling):
    frame = visits()
    frame["years"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.years, "D")
    frame.to_csv("v", index=False, date_format=spelling) if spelling else frame.to_parquet("v")
    VISITS.save("m.json")
    assert run("decode m.json v --posteriors laws.npy").status == 0
    np.testing.assert_allclose(np.load("laws.npy"), VISITS.smooth(visits()).posterior, atol=1e-9)


def test_inputs_by_position(run, batching):
    x = np.random.default_rng(0).normal(size=200)
    y = TREND.sample(200, 0, inputs=x).observations
    np.save("a.npy", np.column_stack([x, y]))
    assert run("fit a.npy -k 2 --on means=1 --restarts 0 -o m.json").status == 0
    model = hf.load("m.json")
    np.testing.assert_allclose(model.parameters, hf.fit(y, 2, inputs=x, on={"means": 0}, restarts=0).model.parameters)
    assert "name a column for each, in order, with --input" in run("decode m.json a.npy").err
    assert run("decode m.json a.npy --input 1 -o states.npy").status == 0
    np.testing.assert_array_equal(np.load("states.npy"), model.viterbi(y, inputs=x).states)


def test_bins_take_the_mean_of_an_input(run):
    TREND.save("m.json")
    files = {"t.csv": "chrom,start,end,y,x\nc,0,5,1,1\nc,5,10,2,2\nc,10,20,4,-1\n"}
    assert run("decode m.json t.csv --bin 10 --posteriors laws.npy", files).status == 0
    np.testing.assert_allclose(np.load("laws.npy"), TREND.smooth([1.5, 4], inputs=[1.5, -1]).posterior)


@pytest.mark.parametrize("calls", [{}, {"bark": 3, "grunt": 5, "none": 9}])
def test_learn_resumes_with_inputs(run, calls):
    frame = herd(100).sort_values("ID", kind="stable")
    frame["call"] = frame.call.map(lambda call: calls.get(call, call))
    estimator = hf.RecursiveEstimator(2, FAMILIES, on={"transition": "water"})
    estimator.update(frame, by="ID")
    command = f"learn herd.csv -k 2 {FLAGS} --on transition=water --checkpoint state.json -o m.json"
    for length in (150, 300):
        frame[:length].to_csv("herd.csv", index=False)
        assert run(command).status == 0
    for model in (hf.load("m.json"), hf.load("state.json").model):
        np.testing.assert_allclose(model.parameters, estimator.model.parameters)
    assert run("decode state.json herd.csv --by ID").out == run("decode m.json herd.csv --by ID").out != ""
    assert "--on is transition=t, but the checkpoint" in run(command.replace("=water", "=t")).err


def test_info_shows_slopes_and_each_family(run):
    HERD.save("m.json")
    out = run("info m.json").out
    for part in ("transition: Linear\n  intercepts:", "  on: ('water',)", "step: ZeroInflated", "  emission: Gamma"):
        assert part in out


MISSING = "the input is missing, but this step needs it"
FAULTS = [
    ("decode trend.json", "t,y,x\n1,1,1\n2,,\n3,2,\n", f"row 4, column 'x': {MISSING}"),
    ("fit -k 2 --on means=x", "t,y,x\n1,1,1\n2,,\n3,2,\n", f"row 4, column 'x': {MISSING}"),
    ("learn -k 2 --on means=x", "t,y,x\n1,1,1\n2,,\n3,2,\n", f"row 4, column 'x': {MISSING}"),
    ("decode driven.json --by id", "id,y,water\na,1,\nb,1,\na,2,1\nb,2,\n", f"row 5, column 'water': {MISSING}"),
    ("fit -k 2 --on transition=x --initial stationary", "y,x\n1,\n2,1\n4,2\n", f"row 2, column 'x': {MISSING}"),
    ("decode driven.json --time t --sort", "t,y,water\n2,1,\n1,1,3\n", "index 1 of sequence '0', column 'water'"),
    ("decode trend.json", "y,x\n1,1\n2,inf\n", "row 3, column 'x': the input is inf"),
    ("decode trend.json", "y,x\n1,dry\n2,wet\n", "row 2, column 'x': 'dry' is not a number or a date"),
    ("decode trend.json", "y,z\n1,1\n2,3\n", "no column 'x', which the model takes as an input (--input names"),
    ("decode visits.json", "years,y\n1,1\n3,2\n2,2\n", "row 4, column 'years': the time is earlier"),
    ("decode visits.json --keep-order", "years,y\n1,1\n3,2\n2,2\n", "row 4, column 'years': the time is earlier"),
    ("decode visits.json", "years,y\n01/02/2024,1\n01/03/2024,2\n", "could have the day or the month first"),
    ("decode visits.json", "years,y\n2024-01-02,1\n2024-01-03,1\nsoon,2\n", "row 4, column 'years': 'soon' is not a"),
    ("fit -k 2 --family a=gamma --family b=beta", "a,b\n1,.5\n2,7\n", "row 3, column 'b': 7 is not"),
    ("fit -k 2 --family a=gamma --family c=beta", "a,b\n1,.5\n2,.7\n", "there is no column 'c'"),
    ("fit -k 2 --family a=gamma --family b=betta", "a,b\n1,.5\n2,.7\n", "'betta'"),
    ("fit -k 2 --on slope=x", "y,x\n1,1\n2,3\n", "--on has 'slope', which cannot depend on inputs"),
    ("decode herd.json", "step,angle,call,water\n1,0,bark,1\n1,0,moo,1\n", "row 3, column 'call': 'moo' is not one"),
    ("decode herd.json", "step,angle,call,water\n1,0,bark,1\n-1,0,bark,1\n", "row 3, column 'step': -1 is not 0, or"),
    ("sample trend.json", "t,x\n1,1\n2,\n", f"row 3, column 'x': {MISSING}"),
    ("sample trend.json -n 5", "x\n1\n2\n", "inputs for only 2 steps"),
    ("sample levels.json", "x\n1\n2\n", "the model takes no inputs"),
]


@pytest.mark.parametrize(("command", "table", "message"), FAULTS)
def test_bad_input_gets_one_clear_line(run, command, table, message):
    for name, model in {"trend": TREND, "driven": DRIVEN, "visits": VISITS, "herd": HERD}.items():
        model.save(f"{name}.json")
    status, _, err = run(f"{command} t.csv", {"t.csv": table})
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


@pytest.mark.parametrize(
    "flags",
    [
        "--on means",
        "--rates",
        "--time t --rates --on transition=x",
        "--family gamma --family a=beta",
        "--family a=beta -c a",
    ],
)
def test_options_that_do_not_go_together(run, flags):
    with pytest.raises(SystemExit, match="2"):
        run(f"fit t.csv -k 2 {flags}")
