"""Text tables as people save them."""

import gzip
import re

import numpy as np
import pytest
from cli_support import LEVELS, segments_of, series, table

import hmmfast as hf
from hmmfast.cli import blocks

Y = series(400)
Y[[0, 7, 150, 151, 399]] = np.nan
CLEAN = table(Y)
BODY = CLEAN.partition("\n")[2]
CELLS = ["NA" if np.isnan(y) else str(y) for y in Y]

SPELLINGS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "double spaced": CLEAN.replace("\n", "\r\r\n"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip in two members": gzip.compress(CLEAN[:999].encode()) + gzip.compress(CLEAN[999:].encode()),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted": re.sub(r"(?m)^(.*),(.*)$", r'"\1","\2"', CLEAN),
    "quoted decimal commas": re.sub(r"(?m),(-?\d+)\.(\d+)$", r',"\1,\2"', CLEAN),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": "".join(f"{t:>6} {y:>10}\n" for t, y in [("step", "value"), *enumerate(CELLS)]),
    "title": "Flow at the dam, 2024\n\n" + CLEAN,
    "padded title": "Flow,\n,\n" + CLEAN,
    "export details": "Station,4711\nExported,2024-01-05\n\n" + CLEAN,
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "header case": " Step , VALUE \n" + BODY,
    "header as a comment": "# step,value\n" + BODY,
    "row of no units": "step,value\n,-\n" + BODY,
    "no header": BODY,
    "row names as R writes them": '"value"\n' + "".join(f'"{t}",{y}\n' for t, y in enumerate(CELLS)),
    "empty rows": CLEAN.replace("\n20,", "\n\n,\n  \n20,") + ",\n\n,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the data": "step,value\n" + BODY.replace("\n", ",\n"),
    "no last line end": CLEAN[:-1],
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "notes over two lines": "step,value,note\n" + BODY.replace("\n", ',"a\nb, c"\n'),
    "a space before quoted cells": "step, note, value\n" + re.sub(r"(?m)^(\d+),", r'\1, "a, b", ', BODY),
    "semicolons in a cell": "step,value,tags\n" + BODY.replace("\n", ",a;3\n"),
    "bars in a cell": "step,value,tags\n" + BODY.replace("\n", ",a|b|c\n"),
    "bars in a cell and in its name": "step,value,x|y\n" + BODY.replace("\n", ",a|b\n"),
    "tabs in a cell": "step,value,tags\n" + BODY.replace("\n", ",a\tb\n"),
    "commas in a cell": "step;value;tags\n" + BODY.replace(",", ";").replace("\n", ";a,b,c\n"),
    "semicolons in a cell between spaces": "step value tags\n" + "".join(f"{t} {y} a;b\n" for t, y in enumerate(CELLS)),
    "notes that look like rows": "step,value,note\n" + BODY.replace("\n", ',"' + "1,2.5,x\n\n" * 60 + '""end"""\n'),
    "a name over two lines": 'step,value,"the\nnote"\n' + BODY.replace("\n", ",ok\n"),
    "rows that begin with a hash": "unit,value\n" + "".join(f"# {t % 7},{y}\n" for t, y in enumerate(CELLS)),
    "some that do": "unit,value\n" + "".join(f"{'main' if t % 9 > 1 else '# 3'},{y}\n" for t, y in enumerate(CELLS)),
    "comments among the rows": CLEAN.replace("\n0,", "\n# in metres\n0,").replace("\n300,", "\n# recalibrated\n300,"),
    "a comment with a number": "# rate,100\nday,value\n" + "".join(f"Mo,{y}\n" for y in CELLS),
    "padded title and no header": "Flow report,\n,\n" + "".join(f"Mo,{y}\n" for y in CELLS),
    "code fence": f"```csv\n{CLEAN}```\n",
    "notes in another encoding": ("step,value,note\n" + BODY.replace("\n", ',5" \xb5\n')).encode("latin-1"),
    **{f"missing as {word}": CLEAN.replace(",\n", f",{word}\n") for word in ("NA", "#N/A", " n/a ", "nULL", "-")},
    "list": "\n".join(CELLS),
    "list with decimal commas": "value\n" + "\n".join(CELLS).replace(".", ","),
    "list as pandas writes it": "value\n" + "\n".join(CELLS).replace("NA", '""'),
    "list double spaced": "\r\r\n".join(CELLS),
    "list after blank lines": "\n\n" + "\n".join(CELLS),
    "list under a title": "Flow, 2024\n\nvalue\n" + "\n".join(CELLS),
    "list on one line": " ".join(CELLS),
    "list with commas": ", ".join(CELLS) + "\n",
    "list wrapped": "".join(" ".join(CELLS[t : t + 13]) + "\n" for t in range(0, 400, 13)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_clean_result(run, batching, name):
    LEVELS.with_columns(None).save("unnamed.json")
    for model in ("levels.json", "unnamed.json"):
        assert run(f"decode {model} y.csv", {"y.csv": SPELLINGS[name]}) == (0, segments_of(LEVELS, {"0": Y}), "")


def test_a_blank_line_in_a_single_column_is_a_gap(run, batching):
    y = Y[:-1]
    files = {"data.csv": "value\n" + "\n".join(CELLS[:-1]).replace("NA", "") + "\n\n\n"}
    status, out, err = run("decode levels.json data.csv", files)
    assert (status, out) == (0, segments_of(LEVELS, {"0": y}))
    assert err.count("row 2, count as missing") == 1
    assert run("decode levels.json data.csv --empty-rows skip") == (0, segments_of(LEVELS, {"0": y[y == y]}), "")


def test_columns_are_matched_by_name_and_a_row_of_gaps_stays(run, batching):
    model = hf.HMM(LEVELS.transition, hf.Gaussian([[0, 5], [2, -5]], 4.0), columns=["x", "y"])
    model.save("pair.json")
    values = model.sample(200, rng=1).observations
    values[30], values[60, 1] = np.nan, np.nan
    text = "Y,X\n" + "".join(f"{y},{x}\n" for x, y in values).replace("nan", "")
    assert run("decode pair.json data.csv", {"data.csv": text})[:2] == (0, segments_of(model, {"0": values}))


@pytest.mark.parametrize("written", ["1,234.50", "1.234,50", "1 234,5", "1'234.5"])
def test_thousands(run, written):
    hf.HMM(LEVELS.transition, hf.Gaussian([1.0, 1234.5], 1.0)).save("wide.json")
    text = f"day;value\nMo;1\nTu;{written}\nWe;1\n"
    assert run("decode wide.json data.csv", {"data.csv": text}).out.endswith("0,0,1,0\n0,1,2,1\n0,2,3,0\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("\n300,", "\n\n300,about "), "row 303, column 'value': 'about"),
        (CLEAN.replace("\n0,\n", "\n0,error\n"), "row 2, column 'value': 'error' is not a number"),
        ("value\nerror\n1.5\n2.5\n3.5\n", "row 2, column 'value': 'error' is not a number"),
        ("1.5x\n1.5\n2.5\n3.5\n", "row 1: '1.5x' could be the header or data"),
        (CLEAN.replace("\n150,\n", "\n\n\n150,inf\n"), "row 154, column 'value': inf is not a finite number"),
        (CLEAN.replace("\n150,\n", "\n150\n"), "row 152: '150' has 1 cell(s)"),
        (CLEAN.replace("\n150,\n", "\n150,1,5\n"), "row 152: '150,1,5' has 3 cell(s)"),
        (CLEAN.replace("\n150,\n", '\n150,"1\n'), "row 152"),
        ("t,v\n1,1\n2,2\n\nt,v\n3,1\n4,2\n5,1\n6,7\n", "row 5, column 'v': 'v' is not a number"),
        ("the day,the flow\n1 May,error\n2 May,1\n3 May,1\n4 May,2\n", "row 2, column 'the flow': 'error'"),
        (CLEAN + "Total,412.5\n", "row 402: 'Total' marks a summary"),
        ("step;value\n0;963\n1;1,120\n2;1,160\n", "row 3, column 'value': in '1,120' the ',' could mark"),
        ("1,5\n2,25\n0,75\n", "could be one number with a decimal comma or two numbers"),
        ("a,b\n1.5,7\n0.5,3\n2.5,4\n", "say with --column"),
        ("year\n1871\n1872\n1873\n", "say with --column"),
        ("step,value\n", "no data"),
        ("", "no data"),
        (gzip.compress(CLEAN.encode())[:-40], "cut short"),
        (
            "step,value,note\n" + BODY.replace("\n", ",ok\n").replace("\n9,", '\n"9,'),
            "row 11: a quotation mark is left",
        ),
        ("value,note\n" + '1.5,ok\n0.5,"big\n2.5,ok\n0.1,"big" one\n' * 3, "row 3: a quotation mark is left open"),
        ("value,note\n" + '1.5,"a\nb"\n0.25,ok\n' * 100 + "oops,ok\n", "row 302, column 'value': 'oops'"),
        (CLEAN.replace("\n150,\n", "\n# 150\n"), "row 152: '# 150' has 1 cell(s)"),
        ("0.1,a;3\n0.7,b;4\n0.2,a;1\n", "could part the cells of '0.2,a;1': give --delimiter"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_fault_is_named(run, batching, text, message):
    LEVELS.with_columns(None).save("unnamed.json")
    status, _, err = run("decode unnamed.json data.csv", {"data.csv": text})
    assert status == 1
    assert err.startswith("hmmfast: error: data.csv")
    assert message in err


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("0\n0.5\n0.25\n", "row 1 is read as data"),
        ("The flow\nv\n0\n0.5\n0\n", "row 2, 'v', is read as"),
        ("v\n-\n0.5\n0\n", "a row of units"),
    ],
)
def test_a_doubtful_first_row_is_noted(run, text, note):
    LEVELS.with_columns(None).save("unnamed.json")
    status, out, err = run("decode unnamed.json y.csv", {"y.csv": text})
    assert (status, out.splitlines()[1:]) == (0, ["0,0,3,0"])
    assert note in err


def test_options_settle_what_is_ambiguous(run):
    hf.HMM(LEVELS.transition, hf.Gaussian([1.0, 1120.0], 1.0)).save("wide.json")
    files = {"data.csv": "step;value\n0;1\n1;1,120\n"}
    assert run("decode wide.json data.csv --decimal point", files).out.endswith("0,0,1,0\n0,1,2,1\n")
    assert run("decode wide.json data.csv --decimal comma").out.endswith("state\n0,0,2,0\n")
    assert run("decode wide.json data.csv --header 1", {"data.csv": "7\n1\n1\n"}).out.endswith("state\n0,0,2,0\n")


def test_a_column_that_the_model_reads_must_be_there(run):
    status, _, err = run("decode levels.json data.csv", {"data.csv": table(Y, "step,other")})
    assert status == 1
    assert "there is no column 'value'" in err
    for column in ("Other", "2"):
        assert run(f"decode levels.json data.csv --column {column}").out == segments_of(LEVELS, {"0": Y})


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_by_gathers_sequences_and_time_labels_them(run, batching, is_interleaved):
    lengths = {"b": 200, "007": 1, "a": 7, "7": 90, **{f"s{k}": 3 for k in range(30)}}
    sequences = {name: series(length, seed) for seed, (name, length) in enumerate(lengths.items())}
    rows = [(name, t, y) for name, values in sequences.items() for t, y in enumerate(values)]
    rows.sort(key=lambda row: row[1] * is_interleaved)
    text = "id,when,value\n" + "".join(f"{name},{name}/{t},{y}\n" for name, t, y in rows)
    plain = [line.split(",") for line in segments_of(LEVELS, sequences).splitlines()[1:]]
    expected = [f"{name},{a},{b},{state},{name}/{a},{name}/{int(b) - 1}" for name, a, b, state in plain]
    out = run("decode levels.json data.csv --by ID --time when", {"data.csv": text}).out
    assert out.splitlines() == ["sequence,start,end,state,first_label,last_label", *expected]


def test_labels_in_another_encoding_are_refused_until_it_is_named(run):
    files = {"data.csv": "id,value\nZo\xeb,0.1\nZo\xe9,0.2\n".encode("cp1252")}
    assert "row 2, column 'id'" in run("decode levels.json data.csv --by id", files).err
    assert run("decode levels.json data.csv --by id --encoding cp1252").out.endswith("Zo\xeb,0,1,0\nZo\xe9,0,1,0\n")


def test_words_as_symbols(run, batching):
    model = hf.HMM(LEVELS.transition, hf.Categorical([[0.9, 0.1], [0.2, 0.8]], ["light rain", "none"]))
    model.save("weather.json")
    words = [*model.sample(150, rng=0).observations.tolist(), None, "none"]
    text = "\n".join(["weather", *(word or "NA" for word in words), ""])
    assert run("decode weather.json data.csv", {"data.csv": text}).out == segments_of(model, {"0": words})
    for word in ("fog", "Light Rain", "Na"):
        err = run("decode weather.json x", {"x": f"{text}{word}\n"}).err
        assert f"row 154, column 'weather': '{word}' is not one" in err


def test_a_note_may_be_long(run):
    notes = ["x" * 200_000] * 20 + ['"' + "y,\n" * 900_000 + '"'] + ["ok"] * 379
    text = "note,value\n" + "".join(f"{note},{y}\n" for note, y in zip(notes, CELLS, strict=True))
    assert run("decode levels.json y.csv", {"y.csv": text}) == (0, segments_of(LEVELS, {"0": Y}), "")


def test_a_row_past_the_limit_is_refused(run, monkeypatch, batching):
    monkeypatch.setattr(blocks, "LONGEST_ROW", 1000)
    err = run("decode levels.json y.csv", {"y.csv": CLEAN.replace("\n150,", '\n150,"')}).err
    assert "row 152: a row, or a run of empty rows, is longer than the limit" in err


@pytest.mark.parametrize(
    ("early", "late", "mean"),
    [
        ("963", "1.120", None),
        ("963", "1,120", None),
        ("1.120", "963", None),
        ("1.120", "1.234,5", None),
        ("963", "1.120,5", 1120.5),
        ("963", "1.12", 1.12),
        ("0,5", "1.120", 1120),
        ("0.5", "1,120", 1120),
        ("1.120", "7.000", 7),
        ("1.120", "0.125", 0.125),
    ],
)
def test_a_mark_means_the_same_early_and_late(run, batching, early, late, mean):
    text = "id;flow\n" + f"a;{early}\n" * 500 + f"b;{late}\n" * 3
    if mean is None:
        status, _, err = run("fit y.csv --states 2 --column flow", {"y.csv": text})
        assert status == 1 and "--decimal" in err
    else:
        hf.HMM(LEVELS.transition, hf.Gaussian([mean + 0.01, mean], [1e8, 1e-8])).save("sharp.json")
        assert run("decode sharp.json y.csv", {"y.csv": text}).out.endswith("0,0,500,0\n0,500,503,1\n")


@pytest.mark.parametrize(
    "labels", [("AA", "Aa", "aa"), ("Na", "K", "na"), ("0|0", "0|1", "1|1"), ("a;b", "a;c", "# 3")]
)
@pytest.mark.parametrize("has_steps", [False, True])
def test_labels_are_exact(run, batching, labels, has_steps):
    truth = hf.HMM([[0.99, 0.01], [0.01, 0.99]], hf.Categorical([[0.9, 0.05, 0.05], [0.05, 0.05, 0.9]], labels))
    words = truth.sample(600, rng=0).observations
    rows = [("step", "kind"), *enumerate(words)]
    files = {"y.csv": "".join(f"{t},{word}\n" if has_steps else f"{word}\n" for t, word in rows)}
    out = run("segment y.csv --states 2 --save-model model.json", files).out
    model = hf.load("model.json")
    assert model.emission.symbols == tuple(sorted(labels))
    assert out == run("decode model.json y.csv").out == segments_of(model, {"0": words})


def test_names_that_look_alike_stay_apart_with_a_note(run):
    status, out, err = run("decode levels.json y.csv --by id", {"y.csv": "id,value\nnorth,0.1\nNORTH,0.2\n"})
    assert (status, out.splitlines()[1:]) == (0, ["north,0,1,0", "NORTH,0,1,0"])
    assert "'north' and 'NORTH' are spelt differently" in err


def test_an_accent_may_be_a_character_of_its_own(run):
    files = {"y.csv": "drink\n" + "caf\xe9\ntea\ncafe\u0301\n" * 20}
    assert run("fit y.csv --states 2 --restarts 0 -o model.json", files).status == 0
    assert hf.load("model.json").emission.symbols == ("caf\xe9", "tea")


def test_a_column_may_be_named_na(run):
    LEVELS.with_columns(None).save("unnamed.json")
    assert run("decode unnamed.json y.csv", {"y.csv": "\n".join(["Na", *CELLS])}).out == segments_of(LEVELS, {"0": Y})


@pytest.mark.parametrize("has_header", [True, False])
def test_labels_may_be_words_among_numbers(run, batching, has_header):
    stages = ["W"] * 20 + list("1122233221" * 12) + ["R"] * 30
    files = {"y.csv": "stage\n" * has_header + "\n".join(stages) + "\n"}
    status, out, err = run("segment y.csv --states 2 --family categorical --save-model model.json", files)
    model = hf.load("model.json")
    assert (status, err, list(model.emission.symbols)) == (0, "", list("123RW"))
    assert out == run("decode model.json y.csv").out == segments_of(model, {"0": "".join(stages)})


def test_signs_are_labels_where_no_number_is(run):
    files = {"y.csv": "strand\n" + ("-\n" * 37 + "+\n") * 6}
    assert run("fit y.csv --states 2 --restarts 0 -o model.json", files).status == 0
    assert list(hf.load("model.json").emission.symbols) == ["+", "-"]


def test_the_models_symbols_show_their_column(run):
    files = {"y.csv": "note,base\n" + "fine,A\nodd,C\n" * 20}
    assert run("decode bases.json y.csv", files) == (0, segments_of(hf.load("bases.json"), {"0": "AC" * 20}), "")


def test_a_space_that_does_not_break_is_a_space(run):
    files = {"y.csv": "id,value\nold farm,0.1\nold\xa0farm,0.2\n"}
    assert run("decode levels.json y.csv --by id", files) == (0, "sequence,start,end,state\nold farm,0,2,0\n", "")


@pytest.mark.parametrize("early", ["None", "1"])
def test_words_may_begin_after_the_first_rows(run, early):
    files = {"y.csv": "grade\n" + f"{early}\n" * 150 + "Mild\nSevere\n" * 50}
    assert "--family categorical" in run("fit y.csv --states 2", files).err
    assert run("fit y.csv --states 2 --family categorical --restarts 0 -o model.json").status == 0
    assert set(hf.load("model.json").emission.symbols) == {early, "Mild", "Severe"}


def test_a_table_that_begins_with_bases_is_not_fasta(run):
    files = {"y.csv": "ACGTACGTACGTACGTACGTAA,0.5\n" * 5}
    assert run("decode levels.json y.csv", files) == (0, "sequence,start,end,state\n0,0,5,0\n", "")
