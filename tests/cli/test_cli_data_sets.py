"""Parquet and Feather as other programs write them: in parts, with an index, with lists, and with any type."""

import datetime
import decimal
import os
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from cli_support import LEVELS, segments_of, series
from pyarrow import parquet

import hmmfast as hf

Y = series(300)
FRAME = pd.DataFrame({"id": np.repeat(["007", "7"], 150), "value": Y})
BY_ID = segments_of(LEVELS, {"007": Y[:150], "7": Y[150:]})


def write_parts(pattern, count=15):
    for part, rows in enumerate(np.array_split(np.arange(300), count)):
        path = Path("set", pattern.format(part))
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = FRAME.iloc[rows].reset_index(drop=True)
        rows.to_feather(path) if path.suffix == ".feather" else rows.to_parquet(path)


@pytest.mark.parametrize(
    "pattern", ["part.{}.parquet", "part-{}.feather", "day={}/x.parquet", "a/{}/b/000000_0", "data_{}.parquet"]
)
def test_a_data_set_is_one_table(run, batching, pattern):
    write_parts(pattern)
    assert run("decode levels.json set") == (0, segments_of(LEVELS, {"0": Y}), "")
    files = {"set/_SUCCESS": "", "set/.part.0.crc": "?", "set/README.md": "About"}
    assert run("decode levels.json set/ --by id", files) == (0, BY_ID, "")


def test_partitions_are_columns_of_text(run, batching):
    FRAME.to_parquet("set", partition_cols=["id"])
    LEVELS.with_columns(None).save("unnamed.json")
    assert run("decode unnamed.json set --by id") == (0, BY_ID, "")


def test_files_with_names_of_their_own_stay_apart_unless_by_is_given(run):
    write_parts("mouse{}.parquet", 2)
    names = [os.path.join("set", f"mouse{part}.parquet") for part in range(2)]
    assert run("decode levels.json set").out == segments_of(LEVELS, dict(zip(names, np.split(Y, 2), strict=True)))
    assert run("decode levels.json set --by id").out == BY_ID


def test_parts_may_differ_in_type_and_a_fault_names_its_part(run):
    os.mkdir("set")
    for part, values in enumerate([[0, 2], [None], [], [0.5, 2.5]]):
        parquet.write_table(pa.table({"value": values}), f"set/part-{part}.parquet")
    assert run("decode levels.json set").out == segments_of(LEVELS, {"0": [0, 2, np.nan, 0.5, 2.5]})
    assert "both an input and an output" in run("decode levels.json set -o set/part-0.parquet").err
    parquet.write_table(pa.table({"value": [1.0, np.inf]}), "set/part-4.parquet")
    assert "set, part-4.parquet, row 1 (counting from 0), column 'value'" in run("decode levels.json set").err
    status, out, err = run("decode levels.json set", {"set/part-4.parquet": ""})
    assert (status, out) == (1, "") and "part-4.parquet" in err


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather", "to_csv"])
@pytest.mark.parametrize("name", [None, "subject"])
def test_a_saved_index_is_not_data(run, writer, name):
    if (writer, name) == ("to_csv", "subject"):
        name = "Unnamed: 0"  # CSV marks an index only by its lack of a name
    index = pd.Index(np.random.default_rng(0).permutation(300), name=name)
    getattr(pd.DataFrame({"x": Y, "y": Y[::-1]}, index), writer)("data")
    assert run("fit data -k 2 --family multivariate_gaussian --restarts 0 -o model.json").status == 0
    assert hf.load("model.json").columns == ("x", "y")


@pytest.mark.parametrize("index", [pd.RangeIndex(1700, 2300, 2), pd.Index(np.arange(1700, 2300, 2))])
def test_a_saved_index_may_be_the_time(run, batching, index):
    pd.DataFrame({"value": Y}, index.rename("year")).to_parquet("y.parquet")
    assert run("decode levels.json y.parquet --time year -o out.csv").status == 0
    written = pd.read_csv("out.csv")
    assert written["first_label"].tolist() == (1700 + 2 * LEVELS.viterbi(Y).segments().start).tolist()


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.large_list(pa.float64())])
def test_a_list_column_gives_a_sequence_for_each_row(run, batching, kind):
    traces = [Y[:100], [], Y[100:103], None, Y[103:]]
    times = [None if trace is None else list(range(len(trace))) for trace in traces]
    columns = {"id": list("abcde"), "weight": [3.5, 1, 4, 1, 5], "trace": pa.array(traces, kind)}
    parquet.write_table(pa.table(columns), "y.parquet")
    LEVELS.with_columns(None).save("unnamed.json")
    for options, names in (("", "024"), ("--by id", "ace")):
        expected = segments_of(LEVELS, dict(zip(names, traces[::2], strict=True)))
        assert run(f"decode unnamed.json y.parquet {options}") == (0, expected, "")
    parquet.write_table(pa.table(columns | {"t": times, "u": times[::-1]}), "y.parquet")
    assert run("decode unnamed.json y.parquet -c trace --time t").out.endswith(",196\n")
    assert "differ in length" in run("decode unnamed.json y.parquet -c trace --time u").err


def test_lists_of_several_columns(run, batching):
    model = hf.HMM(LEVELS.transition, hf.Gaussian([[0, 5], [2, 4]], 1.0))
    model.save("pair.json")
    traces = np.split(model.sample(90, rng=0).observations, 3)
    parquet.write_table(pa.table({"xy": [trace.tolist() for trace in traces]}), "nested.parquet")
    parquet.write_table(pa.table({name: [t[:, d] for t in traces] for d, name in enumerate("xy")}), "two.parquet")
    for name in ("nested.parquet", "two.parquet"):
        assert run(f"decode pair.json {name}") == (0, segments_of(model, dict(zip("012", traces, strict=True))), "")


DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
ARROW_PAIRS = [
    *(pa.array(["a", "b"], kind) for kind in (pa.string_view(), pa.large_string(), pa.binary_view(), pa.binary(1))),
    *(pa.array([1, 2], kind) for kind in (pa.uint8(), pa.duration("ns"), pa.time32("s"), pa.timestamp("ns", "UTC"))),
    *(pa.array([decimal.Decimal(1), decimal.Decimal(2)], kind) for kind in (pa.decimal128(5, 2), pa.decimal256(50, 2))),
    pa.array([1, 2**64 - 1], pa.uint64()),
    pa.array(np.array([1, 2], np.float16)),
    pa.array([False, True]),
    pa.array(DAYS),
    pa.array(DAYS).dictionary_encode(),
    pa.array([b"\xfe", b"\xff"]),
    pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2**127).bytes], pa.uuid()),
    pa.array([{"a": 1}, {"a": 2}]),
    pa.array([[1, 2], [3]]),
    pa.array([(1, 0, 0), (2, 0, 0)], pa.month_day_nano_interval()),
]
NUMPY_PAIRS = [np.array([1, 2]).astype(kind) for kind in ("M8[Y]", "M8[h]", ">M8[ns]", "m8[D]", "f2", "g", "c16", "S2")]


@pytest.mark.parametrize(
    "pair", ARROW_PAIRS + NUMPY_PAIRS, ids=lambda pair: str(getattr(pair, "type", None) or pair.dtype)
)
def test_any_type_serves_as_a_key_or_a_time(run, pair):
    if isinstance(pair, np.ndarray):
        np.save("y.npy", np.rec.fromarrays([pair.repeat(150), Y], names="k,value"))
        name = "y.npy"
    else:
        table = pa.table({"k": pa.concat_arrays([pair[:1]] * 150 + [pair[1:]] * 150), "value": Y})
        with pa.ipc.new_file(name := "y.feather", table.schema) as file:
            file.write_table(table)
    status, _, err = run(f"decode levels.json {name} --by k --time k --steps -o out.csv")
    assert (status, err) == (0, "")
    written = pd.read_csv("out.csv", dtype=str)
    assert written["sequence"].value_counts().tolist() == [150, 150]
    assert written["label"].equals(written["sequence"])
    np.testing.assert_array_equal(written["state"].astype(int), LEVELS.viterbi(Y, [150, 150]).states)
    assert run(f"decode levels.json {name} --time k -o out.parquet").status == 0
    sorting = run(f"decode levels.json {name} --by k --time k --steps --sort")
    assert sorting.out == Path("out.csv").read_text() or "neither a number nor a date" in sorting.err


@pytest.mark.parametrize("values", [[-10, -9, 0, 2], [0.5, 1.125, 1.25, 10.0]])
def test_partitions_come_in_the_order_of_their_numbers(run, values):
    FRAME.assign(depth=np.repeat(values, 75)).to_parquet("set", partition_cols=["depth"])
    assert run("decode levels.json set") == (0, segments_of(LEVELS, {"0": Y}), "")


def test_a_part_without_the_column_is_not_read_as_missing(run):
    write_parts("part-{}.parquet", 2)
    FRAME.rename(columns={"value": "other"}).to_parquet("set/part-2.parquet")
    status, _, err = run("decode levels.json set")
    assert status == 1 and "set, part-2.parquet: it has no column named 'value'" in err


def test_a_repeated_column_name_is_refused(run):
    parquet.write_table(pa.table([Y, Y], names=["value", "value"]), "y.parquet")
    assert "2 columns named 'value'" in run("decode levels.json y.parquet --column 2").err


def test_a_key_may_be_a_number_in_one_part_and_text_in_another(run):
    os.mkdir("set")
    FRAME[:100].assign(id=7).to_parquet("set/part-0.parquet")
    FRAME[100:].assign(id="7").to_parquet("set/part-1.parquet")
    assert run("decode levels.json set --by id") == (0, segments_of(LEVELS, {"7": Y}), "")


def test_each_part_has_its_own_saved_index(run, batching):
    os.mkdir("set")
    frame = pd.DataFrame({"value": Y}, pd.RangeIndex(1700, 2000, name="year"))
    frame.to_parquet("clean.parquet")
    for part, rows in enumerate([slice(200, 300), [1, 0, *range(2, 100)], slice(100, 200)]):
        frame.iloc[rows].to_parquet(f"set/part-{part}.parquet")
    assert run("decode levels.json set --time year --sort") == run("decode levels.json clean.parquet --time year")
    assert run("fit set -k 2 --family multivariate_gaussian --restarts 0 -o model.json").status == 0
    assert hf.load("model.json").columns == ("value",)


def test_a_stray_file_does_not_break_a_data_set_into_its_parts(run):
    write_parts("part-{}.parquet")
    status, out, err = run("decode levels.json set", {"set/_SUCCESS": "", "set/notes.txt": "made on a Monday"})
    assert (status, out) == (1, "") and "notes.txt" in err


def test_subfolders_that_are_left_out_are_noted(run):
    os.makedirs("traces/more")
    status, _, err = run("decode levels.json traces", {"traces/a.csv": "value\n1\n", "traces/more/b.csv": "value\n1\n"})
    assert status == 0 and "its subfolders are not read" in err


def test_a_list_may_be_the_key_of_plain_rows(run):
    parquet.write_table(pa.table({"key": [[1]] * 150 + [[2]] * 150, "y": Y}), "y.parquet")
    LEVELS.with_columns(None).save("unnamed.json")
    assert run("decode unnamed.json y.parquet --by key").out == segments_of(LEVELS, {"[1]": Y[:150], "[2]": Y[150:]})
