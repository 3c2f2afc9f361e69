"""FASTA, .npy and Parquet in; each kind of result out."""

import bz2
import csv
import gzip
import io
import lzma
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from cli_support import BASES, LEVELS, segments_of, series, table
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from hmmcore.base.text import BLANK, EMPTY_CELLS, FILLED, count, join_rows, one_line_per_row, row_kinds

Y = series(300)
Y[[5, 100]] = np.nan


def bases(length, seed):
    return "".join(BASES.sample(length, rng=seed).observations)


def codes(text):
    return np.array(["ACGT".find(letter) if letter in "ACGT" else np.nan for letter in text.upper()])


@pytest.mark.parametrize("form", ["plain", "crlf", "one line", "gzip"])
def test_fasta_to_bed(run, batching, form):
    records = {"chr1": bases(900, 0) + "N" * 2000 + bases(700, 1).lower() + "RYn-", "empty": "", "chrM": "G"}
    records |= {f"read{k}": bases(30, k) for k in range(40)}
    width, text = 10_000 if form == "one line" else 60, ""
    for name, letters in records.items():
        text += f">{name} a > b\n" + "".join(letters[t : t + width] + "\n" for t in range(0, len(letters), width))
    content = {"crlf": text.replace("\n", " \r\n"), "gzip": gzip.compress(text.encode())}.get(form, text.rstrip())
    assert run("decode bases.json genome -o out.bed", {"genome": content}) == (0, "", "")
    sequences = {name: codes(letters) for name, letters in records.items() if letters}
    assert Path("out.bed").read_text() == segments_of(BASES, sequences, "\t", "")


def test_a_bad_letter_in_fasta_is_named(run, batching):
    text = ">a\n" + ("ACGT" * 10 + "\n") * 20 + ">b\n" + "ACGT" * 200 + "E\n"
    assert "x.fa, row 23, column 801: 'E' is neither" in run("decode bases.json x.fa", {"x.fa": text}).err
    assert "needs a categorical model" in run("decode levels.json x.fa").err


def test_records_of_one_name_in_two_files_stay_apart(run):
    out = run("decode bases.json a.fa b.fa", {"a.fa": ">x\nAAA\n", "b.fa": ">x\nAAA\n>y\nAA\n"}).out
    assert out.splitlines()[1:] == ["x,0,3,0", "b.fa:x,0,3,0", "y,0,2,0"]


def test_a_repeated_name_is_refused_where_names_are_written(run, batching):
    files = {"x.fa": f">a one\n{bases(500, 0)}\n>b\nAC\n>a two\n{bases(500, 1)}\n", "y.fa": ">b\nAC\n"}
    status, _, err = run("decode bases.json x.fa -o out.bed", files)
    assert status == 1 and "x.fa: the name 'a' is repeated" in err
    assert not Path("out.bed").exists()
    assert "an earlier input has 'b' too" in run("decode bases.json y.fa ./y.fa --format bed").err
    assert run("fit x.fa --states 2 --restarts 0").status == 0


READS = "".join(f"@read{k}\nACGTACGTAAGG\n+\nIIIIIIIIIIII\n" for k in range(30)).encode()
FOREIGN = [
    ("FASTQ", READS),
    ("FASTQ", gzip.compress(READS.replace(b"\n", b"\r\n"))),
    ("xz", lzma.compress(b"a\nb\n" * 50)),
    ("bzip2", bz2.compress(b"a\nb\n" * 50, 1)),
    ("workbook", b"PK\x03\x04 and the rest"),
    ("workbook", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"),
    ("BAM", gzip.compress(b"BAM\x01 and the rest")),
    ("VCF", b"##fileformat=VCFv4.2\n#CHROM\tPOS\n1\t5\n"),
    ("wiggle", b"track type=wiggle_0\nfixedStep chrom=chr1 start=1 step=5\n1.5\n2.5\n"),
    ("JSON", b'{"v": 1}\n{"v": 2}\n' * 20),
    ("LZMA", lzma.compress(b"a\nb\n" * 50, lzma.FORMAT_ALONE)),
    ("Stockholm", b"# STOCKHOLM 1.0\n" + b"s1 ACGU\ns2 ACGG\n" * 20),
    ("Clustal", b"CLUSTAL W\n\n" + b"s1 ACGU\ns2 ACGG\n\n" * 20),
    ("SAM", b"r1\t0\tchr1\t100\t60\t4M\t*\t0\t0\tACGT\tIIII\n" * 20),
    ("GTF", b'chr1\tens\tgene\t5\t90\t.\t+\t.\tgene_id "a";\n' * 20),
    ("YAML", b"- kind: x\n- kind: y\n" * 20),
    ("RTF", b"{\\rtf1\\ansi\n" + b"a\\par\nb\\par\n" * 20),
    ("not text", bytes(range(20)) + bytes(100)),
    ("not text", b"noise" + np.random.default_rng(0).bytes(3000)),
]


@pytest.mark.parametrize(("name", "content"), FOREIGN, ids=[name for name, _ in FOREIGN])
def test_a_format_that_is_not_read_is_named(run, name, content):
    status, out, err = run("segment data --states 2", {"data": content})
    assert (status, out) == (1, "")
    assert name in err


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4"])
def test_npy_in_and_out(run, batching, dtype):
    np.save("y.npy", Y.astype(dtype))
    Path("y.npy.gz").write_bytes(gzip.compress(Path("y.npy").read_bytes()))
    for name in ("y.npy", "y.npy.gz"):
        assert run(f"decode levels.json {name} -o states.npy") == (0, "", "")
        np.testing.assert_array_equal(np.load("states.npy"), LEVELS.viterbi(Y.astype(dtype)).states)


def test_npy_faults(run):
    np.save("objects.npy", np.array([1.0, None]))
    np.save("cube.npy", np.zeros((2, 2, 2)))
    np.save("bad.npy", [0.0, 1.0, np.inf])
    err = run("decode levels.json objects.npy cube.npy bad.npy").err
    for message in ("objects.npy: it is cut short, or is not", "its shape is (2, 2, 2)", "row 2 (counting from 0)"):
        assert message in err


def test_parquet_in_and_out(run, batching):
    days, names = (
        np.datetime64("2024-01-01") + np.arange(300).astype("m8[D]"),
        pa.array(["b", "a"] * 150).dictionary_encode(),
    )
    columns = {"day": days, "Value": pa.array(Y, from_pandas=True), "id": names}
    parquet.write_table(pa.table(columns), "y.parquet", row_group_size=70)
    assert run("decode levels.json y.parquet --by id").out == segments_of(LEVELS, {"b": Y[::2], "a": Y[1::2]})
    assert run("decode levels.json y.parquet --time day -o out.parquet").status == 0
    written, expected = parquet.read_table("out.parquet"), LEVELS.viterbi(Y).segments()
    for name in ("start", "end", "state"):
        np.testing.assert_array_equal(written[name], expected[name])
    np.testing.assert_array_equal(written["first_label"], days[expected.start])
    np.testing.assert_array_equal(written["last_label"], days[expected.end - 1])
    assert "cut.parquet: it" in run("decode levels.json cut.parquet", {"cut.parquet": b"PAR1 and no more"}).err


def test_posteriors_are_the_smoothed_ones(run, batching):
    lengths = [250, 3, 2, 45]
    names, indices = np.repeat(list("abcd"), lengths), np.concatenate([np.arange(length) for length in lengths])
    text = "id,step,value\n" + "".join(f"{name},{t},{y}\n" for t, (name, y) in enumerate(zip(names, Y, strict=True)))
    assert run("decode levels.json y.csv --by id --posteriors p.npy", {"y.csv": text}).status == 0
    np.testing.assert_allclose(np.load("p.npy"), LEVELS.smooth(Y, lengths).posterior, rtol=1e-12)

    out = run("decode levels.json y.csv --by id --time step --steps --posteriors p.csv.gz").out
    rows = list(csv.DictReader(io.StringIO(gzip.decompress(Path("p.csv.gz").read_bytes()).decode())))
    assert [[float(row["posterior_0"]), float(row["posterior_1"])] for row in rows] == np.load("p.npy").tolist()
    assert [(row["sequence"], int(row["index"])) for row in rows] == list(zip(names, indices, strict=True))
    steps = zip(names, indices, LEVELS.viterbi(Y, lengths).states, range(300), strict=True)
    assert out.splitlines() == ["sequence,index,state,label", *(",".join(map(str, step)) for step in steps)]


def test_a_label_that_looks_like_a_formula_stays_text(run):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-2.5", 'a "b", c']
    text = "id,value\n" + "".join('"{}",0.1\n'.format(label.replace('"', '""')) for label in labels)
    rows = list(csv.reader(io.StringIO(run("decode levels.json y.csv --by id --time id", {"y.csv": text}).out)))[1:]
    expected = ["'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd", "-2.5", 'a "b", c']
    assert [row[0] for row in rows] == [row[4] for row in rows] == expected
    run("decode levels.json y.csv --by id -o out.parquet")
    assert parquet.read_table("out.parquet")["sequence"].to_pylist() == labels


def test_plot(run):
    text = table(Y, "hour,value").replace("\n0,", "\nnoon,")
    assert run("decode levels.json y.csv --time hour --plot y.svg", {"y.csv": text}).status == 0
    picture = Path("y.svg").read_text()
    assert all(f"<!-- {text} -->" in picture for text in ("value", "hour", "noon", "state 0", "state 1"))
    LEVELS.with_state_names(["low", "high"]).save("named.json")
    assert run("decode named.json y.csv --time hour --plot y.svg").status == 0
    assert all(f"<!-- {name} -->" in Path("y.svg").read_text() for name in ("low", "high"))


def test_count():
    for text in (b"", b"\n" * 1000, np.random.default_rng(0).bytes(5000)):
        assert count(text, ord("\n")) == text.count(b"\n")


@given(st.lists(st.lists(st.text('a ,"\n', max_size=4), min_size=2, max_size=2), max_size=5))
def test_one_line_per_row_cuts_where_the_rows_were_written(rows):
    lines = []
    for row in rows:
        csv.writer(text := io.StringIO(), lineterminator="\n").writerow(row)
        lines.append(text.getvalue().encode())
    joined = one_line_per_row(b"".join(lines), b",")
    assert joined == b"".join(line[:-1].replace(b"\n", b"\r") + b"\n" for line in lines)


def test_row_kinds():
    kinds = row_kinds(b'\n \t\n,\n"", \n,1\n a,\nunfinished', ord(","))
    assert kinds.tolist() == [BLANK, BLANK, EMPTY_CELLS, EMPTY_CELLS, FILLED, FILLED]


def test_join_rows():
    numbers = np.array([0, 9, 10, 2**63 - 1])
    assert join_rows([["", "é", "b", "c"], numbers], ",").decode() == f",0\né,9\nb,10\nc,{2**63 - 1}\n"
    with pytest.raises(ValueError, match="differ in length"):
        join_rows([["a"], numbers], ",")


def test_fasta_may_open_with_comments(run):
    assert run("decode bases.json x.fa --format bed", {"x.fa": ";old style\n>a\nAAAA\n"}) == (0, "a\t0\t4\t0\n", "")


@pytest.mark.parametrize("kind", ["U", "S"])
def test_npy_may_spell_its_numbers(run, kind):
    y = series(100)
    np.save("y.npy", np.column_stack([["a"] * 100, y.astype(str)]).astype(kind))
    assert run("decode levels.json y.npy --by 1 --column 2") == (0, segments_of(LEVELS, {"a": y}), "")


def test_nan_names_no_sequence(run):
    np.save("y.npy", [[1, 0.5], [np.nan, 0.25]])
    assert "row 1 (counting from 0), column 1: the cell is empty" in run("decode levels.json y.npy --by 1").err
