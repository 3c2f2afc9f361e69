"""Several keys, and rows that are out of order."""

import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import LEVELS, segments_of, series

import hmmfast as hf

Y = series(240)
MOMENTS = pd.date_range("2023-12-20", periods=240, freq="1013min")
SHUFFLED = np.random.default_rng(0).permutation(240)

TIMES = {
    "whole numbers": np.arange(-5, 235),
    "decimals": np.arange(240) / 8,
    "decimal commas": [str(t / 8).replace(".", ",") for t in range(240)],
    "nanoseconds": 1_700_000_000_000_000_000 + np.arange(240),
    "nanoseconds in a date": [f"2024-01-01 00:00:00.{t:09}" for t in range(240)],
    "summer time": pd.date_range("2024-10-26", periods=240, freq="20min", tz="Europe/Berlin"),
    "quarters": pd.period_range("1960Q1", periods=240, freq="Q"),
    "old months": [f"{1600 + t // 12}-{t % 12 + 1:02}" for t in range(240)],
    "times of day": [f"{t // 12}:{5 * (t % 12):02}:07.5" for t in range(240)],
    "days without zeros": [f"{day.month}/{day.day}/{day.year}" for day in pd.date_range("2023-11-01", periods=240)],
    "a century's turn in two digits": pd.date_range("1968-09-01", periods=240).strftime("%d/%m/%y"),
    "weeks": pd.date_range("2019-01-07", periods=240, freq="W").strftime("%G-W%V"),
    "numbered months": [f"{1990 + t // 12}M{t % 12 + 1:02}" for t in range(240)],
    "quarters first": [f"Q{t % 4 + 1} {1960 + t // 4}" for t in range(240)],
    "elapsed": pd.to_timedelta(7 * np.arange(240), "h").astype(str),
    "stopwatch": [f"{t // 20}:{3 * (t % 20):02}.5" for t in range(240)],
    **{
        spelling: MOMENTS.strftime(spelling)
        for spelling in (
            *("%Y-%m-%dT%H:%M:%S", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%d.%m.%Y %H:%M"),
            *("%d %b %Y %H:%M", "%A, %B %d, %Y %H:%M", "%d-%b-%y %H:%M +0100"),
            *("%a %b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S +0000", "%H:%M %d/%m/%Y", "%B %d, %Y %I %p"),
            *("%Y%m%dT%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y-%m-%d %H:%M:%S EST"),
        )
    },
}


@pytest.mark.parametrize("name", TIMES)
def test_rows_out_of_order_are_refused_sorted_or_kept(run, batching, name):
    frame = pd.DataFrame({"t": TIMES[name], "value": Y})
    frame.to_csv("clean.csv", index=False)
    status, clean, err = run("decode levels.json clean.csv --time t")
    assert (status, err) == (0, "")

    frame.iloc[[*range(200), 201, 200, *range(202, 240)]].to_csv("y.csv", index=False)
    status, _, err = run("decode levels.json y.csv --time t")
    assert status == 1
    assert all(text in err for text in ("row 203, column 't'", "--sort", "--keep-order"))

    frame.iloc[SHUFFLED].to_csv("y.csv", index=False)
    assert run("decode levels.json y.csv --time t --sort") == (0, clean, "")
    assert run("decode levels.json y.csv --time t --keep-order -o states.npy").status == 0
    np.testing.assert_array_equal(np.load("states.npy"), LEVELS.viterbi(Y[SHUFFLED]).states)


def test_dates_with_two_readings(run):
    def dated(*dates):
        return {"y.csv": "t,value\n" + "".join(f"{date},0.5\n" for date in dates)}

    assert run("decode levels.json y.csv --time t", dated("02/01/2024", "01/02/2024")).status == 0
    assert "the day or the month first" in run("decode levels.json y.csv --time t --sort").err
    assert "--sort" in run("decode levels.json y.csv --time t", dated("02/01/2024", "01/01/2024")).err
    assert run("decode levels.json y.csv --time t --sort").out.endswith(",01/01/2024,02/01/2024\n")


def test_words_have_no_order(run):
    files = {"y.csv": "t,value\nnoon,0.5\ndusk,0.25\n"}
    assert run("decode levels.json y.csv --time t", files).out.endswith("noon,dusk\n")
    assert "row 2, column 't': 'noon' is neither" in run("decode levels.json y.csv --time t --sort").err
    assert "--sort needs --time" in run("decode levels.json y.csv --sort").err


def test_keys_combine(run, batching):
    frame = pd.DataFrame({"id": np.tile(["a", "a|b"], 120), "day": np.repeat(["b|c", "c"], 120), "value": Y})
    frame.to_csv("y.csv", index=False)
    names = ["a|b\\|c", "a\\|b|b\\|c", "a|c", "a\\|b|c"]
    sequences = dict(zip(names, [Y[:120:2], Y[1:120:2], Y[120::2], Y[121::2]], strict=True))
    assert run("decode levels.json y.csv --by id --by day").out == segments_of(LEVELS, sequences)


def test_each_sequence_has_its_own_order(run, batching):
    frame = pd.DataFrame({"id": np.tile([1, 2], 120), "t": np.arange(240) - np.tile([0, 500], 120), "value": Y})
    frame.to_parquet("y.parquet")
    assert run("decode levels.json y.parquet --by id --time t").status == 0
    frame.loc[231, "t"] = -400
    frame.to_parquet("y.parquet")
    assert "row 231 (counting from 0), column 't'" in run("decode levels.json y.parquet --by id --time t").err


def test_a_shuffled_data_set_is_sorted_by_its_keys_and_time(run, batching):
    key = 'the"id";--'  # which would break a query
    frame = pd.DataFrame({key: np.repeat([2, 10], 120), "day": np.tile(np.repeat([9, 11], 60), 2), "value": Y})
    frame["t"] = MOMENTS.as_unit("ns").tz_localize("UTC") + pd.Timedelta(1, "ns")
    frame.to_parquet("clean.parquet")
    frame.iloc[SHUFFLED].to_parquet("set", partition_cols=["day"])
    options = f"--by {key} --by day --time t"
    assert run(f"decode levels.json clean.parquet {options} -o clean.pq").status == 0
    assert run(f"decode levels.json set {options} --sort -o sorted.pq") == (0, "", "")
    pd.testing.assert_frame_equal(pd.read_parquet("sorted.pq"), pd.read_parquet("clean.pq"))

    assert "--sort" in run(f"fit set -k 2 {options}").err
    assert run(f"fit set -k 2 {options} --sort -o model.json").status == 0
    np.testing.assert_array_equal(hf.load("model.json").parameters, hf.fit(Y, 2, lengths=[60] * 4).model.parameters)


def test_equal_times_keep_the_order_of_the_file(run, batching):
    frame = pd.DataFrame({"t": SHUFFLED % 3, "value": Y})
    Path("y.csv").write_text(frame.to_csv(index=False))
    steps = pd.read_csv(io.StringIO(run("decode levels.json y.csv --time t --sort --steps").out))
    np.testing.assert_array_equal(
        steps["state"], LEVELS.viterbi(frame.sort_values("t", kind="stable")[["value"]]).states
    )


def test_a_date_that_is_not_understood_is_noted(run):
    status, _, err = run("decode levels.json y.csv --time t", {"y.csv": "t,value\n3 mai 2024,1\n2 mai 2024,0\n"})
    assert status == 0 and "'3 mai 2024'" in err and "its order is not checked" in err


def test_whole_decimals_are_sorted_exactly(run, batching):
    frame = pd.DataFrame({"t": [Decimal(10**18 + t) for t in range(240)], "value": Y})
    frame.to_parquet("clean.parquet")
    frame.iloc[SHUFFLED].to_parquet("y.parquet")
    assert run("decode levels.json y.parquet --time t --sort") == run("decode levels.json clean.parquet --time t")
