"""Rows with coordinates: BED, bedGraph and bigWig in, and BED out."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import LEVELS, series

import hmmfast as hf

Y = series(300).astype(np.float32).astype(float)  # as bigWig holds them
STARTS = 1_000_000 + 1000 * np.arange(150)
ROWS = [
    (name, start, start + 1000, y)
    for name, values in (("chr1", Y[:150]), ("chr2", Y[150:]))
    for start, y in zip(STARTS.tolist(), values.tolist(), strict=True)
]


def text_of(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def bed_of(model, name, values, starts, ends):
    segments = model.viterbi(values).segments()
    return text_of((name, starts[first], ends[end - 1], state) for _, first, end, state in segments)


GRAPH = text_of(ROWS)
CALLS = bed_of(LEVELS, "chr1", Y[:150], STARTS, STARTS + 1000) + bed_of(LEVELS, "chr2", Y[150:], STARTS, STARTS + 1000)
SPELLINGS = {
    "plain": GRAPH,
    "gzip": gzip.compress(GRAPH.encode()),
    "spaces": text_of(ROWS, " "),
    "track lines": 'browser position chr1:1-9\ntrack type=bedGraph name="a, b" color=0,0,9\n' + GRAPH,
    "track line of four words": "track type=bedGraph name=a visibility=full\n" + text_of(ROWS, " "),
    "comments": "#made today\n" + GRAPH.replace("chr2", "#chr2\t0\t5\t1.5\n\nchr2", 1),
    "header": "#chrom\tchromStart\tchromEnd\tvalue\n" + GRAPH,
    "named columns": "value,End,Start,Chromosome\n" + text_of((row[::-1] for row in ROWS), ","),
    "a track to each chromosome": "track name=a\n" + GRAPH.replace("chr2", "track name=b\nchr2", 1),
    "deepTools": "#'chr'\t'start'\t'end'\t'value'\n" + GRAPH,
    "DNAcopy": "chrom,loc.start,loc.end,value\n" + text_of(ROWS, ","),
    "from and to": "chrom,from,to,value\n" + text_of(ROWS, ","),
    "BED6": text_of((*row[:3], ".", row[3], ".") for row in ROWS),
    "as R writes a million": GRAPH.replace("\t1000000\t", "\t1e+06\t"),
    "grouped thousands": "chr;start;end;value\n" + text_of(((c, f"{s:,}", f"{e:,}", y) for c, s, e, y in ROWS), ";"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_results_have_the_files_own_coordinates(run, batching, name):
    for file in ("signal.bedGraph", "signal"):
        assert run(f"decode levels.json {file} --format bed", {file: SPELLINGS[name]}) == (0, CALLS, "")


def test_chromosomes_may_be_numbers(run):
    files = {"signal": GRAPH.replace("chr", "")}
    assert run("decode levels.json signal --format bed", files) == (0, CALLS.replace("chr", ""), "")


def test_segment_fits_a_chromosome_as_a_sequence(run, batching):
    model = hf.fit(Y, 2, lengths=[150, 150]).model
    expected = [bed_of(model, f"chr{k + 1}", y, STARTS, STARTS + 1000) for k, y in enumerate(np.split(Y, 2))]
    assert run("segment y.bg --states 2 --format bed", {"y.bg": GRAPH}).out == "".join(expected)


def test_start_and_end_serve_any_table(run, batching):
    frame = pd.DataFrame(ROWS, columns=["where", "from", "to", "value"])
    frame.to_parquet("y.parquet")
    np.save("y.npy", np.array(ROWS, [("where", "U4"), ("from", "u4"), ("to", "f8"), ("value", "f8")]))
    frame.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    options = "--by where --start from --end to"
    for source in ("y.parquet", "y.npy --time to", "shuffled.csv --sort"):
        assert run(f"decode levels.json {source} {options} --format bed") == (0, CALLS, "")
    assert "give --sort" in run(f"decode levels.json shuffled.csv {options} --keep-order").err
    steps = run(f"decode levels.json y.parquet {options} --steps").out.splitlines()
    assert steps[0] == "sequence,index,start,end,state" and steps[152].startswith("chr2,1,1001000,1002000,")
    points = bed_of(LEVELS, "chr1", Y[:150], STARTS, STARTS + 1)
    assert run("decode levels.json y.parquet --by where --start from --format bed").out.startswith(points)


@pytest.mark.parametrize("options", ["--by chrom", "--by chrom --time pos"])
def test_bed_never_has_row_numbers_for_coordinates(run, options):
    files = {"y.csv": "chrom,pos,value\nchr1,500,0.5\nchr1,900,0.25\n"}
    status, out, err = run(f"decode levels.json y.csv {options} --format bed", files)
    assert (status, out) == (1, "") and "--start" in err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("chr2\t1150000\t1190000\t1.5", "chr2:1150000-1190000: the row's width is 40,000, but others' is 1,000"),
        ("chr2\t1150000\t1150010\t1.5\nchr2\t1150010\t1151010\t1.5", "width is 10, but others' is 1,000: give --bin"),
        ("chr2\t1149500\t1150500\t1.5", "overlaps the one before it"),
        ("chr1\t5000\t6000\t1.5", "row 301, column 2: '5000' is earlier"),
        ("chr3\t6000\t5000\t1.5", "row 301: the end, 5000, is before the start"),
        ("chr3\t-5\t995\t1.5", "row 301, column 2: '-5' is not a coordinate"),
        ("chr3\t0.5\t995\t1.5", "'0.5' is not a coordinate"),
        ("chr3\t0\t\t1.5", "column 3: '' is not a coordinate"),
    ],
)
def test_a_fault_in_the_coordinates_is_named(run, batching, row, message):
    status, _, err = run("decode levels.json y.bg", {"y.bg": f"{GRAPH}{row}\n"})
    assert status == 1 and message in err


def test_a_chromosomes_last_row_may_be_short(run, batching):
    files = {"y.bg": GRAPH.replace("1149000\t1150000", "1149000\t1149007") + "chrM\t0\t16\t0\n"}
    expected = CALLS.replace("\t1150000\t", "\t1149007\t") + "chrM\t0\t16\t0\n"
    assert run("decode levels.json y.bg --format bed", files) == (0, expected, "")


def uneven(values):
    """Rows of many widths with holes between some, and the value at each base."""
    rng = np.random.default_rng(0)
    widths, holes = rng.choice([1, 3, 20, 170], len(values)), rng.choice([0, 0, 0, 4, 90], len(values))
    ends = 333 + (widths + holes).cumsum()
    bases = np.full(-(-ends[-1] // 10) * 10, np.nan)
    for width, end, value in zip(widths, ends, values, strict=True):
        bases[end - width : end] = value
    return ends - widths, ends, pd.DataFrame(bases[(ends[0] - widths[0]) // 10 * 10 :].reshape(-1, 10))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
def test_bins_sum_up_the_bases_that_they_cover(run, batching, family):
    emissions = {"poisson": hf.Poisson([2, 9]), "categorical": hf.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])}
    model = hf.HMM(LEVELS.transition, emissions.get(family, LEVELS.emission))
    model.save("model.json")
    values = model.sample(120, rng=0).observations
    starts, ends, bases = uneven(values)
    if family == "categorical":
        y = np.array([max(row[row == row], key=row.tolist().count, default=np.nan) for row in bases.to_numpy()])
    else:
        y = bases.mean(axis=1).round(0 if family == "poisson" else 15).to_numpy()
    assert np.isnan(y).any()
    edges = np.minimum(starts[0] // 10 * 10 + 10 * np.arange(len(y) + 1), ends[-1])
    files = {"y.bg": text_of((name, *row) for name in "XY" for row in zip(starts, ends, values, strict=True))}
    assert "--bin" in run("decode model.json y.bg", files).err
    expected = "".join(bed_of(model, name, y, edges, edges[1:]) for name in "XY")
    assert run("decode model.json y.bg --bin 10 --format bed --posteriors laws.npy") == (0, expected, "")
    np.testing.assert_allclose(np.load("laws.npy")[: len(y)], model.smooth(y).posterior, atol=1e-12)


def test_too_many_bins_are_refused(run):
    assert "more bins than the limit" in run("decode levels.json y.bg --bin 1", {"y.bg": f"c\t0\t{10**15}\t1\n"}).err


def test_bigwig(run, batching):
    pybigtools = pytest.importorskip("pybigtools")
    pybigtools.open("y.bw", "w").write({"chr1": 2_000_000, "chr2": 2_000_000}, ROWS)
    for options in ("", "--bin 1000"):
        assert run(f"decode levels.json y.bw --format bed {options}") == (0, CALLS, "")
    whole = Path("y.bw").read_bytes()
    for damaged in (whole[:50], whole[:1500], whole[:600] + bytes(200) + whole[800:]):
        status, _, err = run("decode levels.json cut.bw", {"cut.bw": damaged})
        assert status == 1 and "cut.bw: it is damaged" in err


def test_names_in_bed_follow_the_specification(run):
    files = {"y.csv": "id,day,value\n#a b,Mo,0.5\n=Zo\xeb.2,Tu,0.25\n"}
    out = run("decode levels.json y.csv --by id --time day --format bed", files).out
    assert re.fullmatch(r"(\w{1,255}\t\d+\t\d+\t\d+\n){2}", out, re.ASCII)
    files = {"y.csv": "id,value\na b,0.5\na_b,0.25\n"}
    assert "'a_b' is repeated" in run("decode levels.json y.csv --by id --format bed", files).err
    assert run("decode bases.json x.fa --format bed", {"x.fa": ">NC_000913.3\nAAA\n"}).out == "NC_000913.3\t0\t3\t0\n"


def test_compressed_bed_is_bgzf(run):
    assert run("decode levels.json y.bg -o out.bed.gz", {"y.bg": GRAPH}).status == 0
    written = Path("out.bed.gz").read_bytes()
    assert gzip.decompress(written).decode() == CALLS
    assert written[12:14] == b"BC"
    assert written.endswith(bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000"))


@pytest.mark.skipif(not (shutil.which("tabix") and shutil.which("bedtools")), reason="needs tabix and bedtools")
def test_genome_tools_read_the_results(run):
    def tool(command):
        done = subprocess.run(command.split(), capture_output=True, text=True, check=True)
        assert done.stderr == ""
        return done.stdout

    # Enough segments for several blocks.
    rows = [(name, 10 * t, 10 * t + 10, 9 * (t % 2) - 3) for name in ("chr1", "chr2") for t in range(9000)]
    assert run("decode levels.json y.bg -o out.bed.gz", {"y.bg": text_of(rows)}).status == 0
    tool("tabix -p bed out.bed.gz")
    assert tool("tabix out.bed.gz chr2:70001-70020") == "chr2\t70000\t70010\t0\nchr2\t70010\t70020\t1\n"
    assert tool("bedtools merge -i out.bed.gz") == "chr1\t0\t90000\nchr2\t0\t90000\n"


def test_a_lettered_chromosome_may_come_before_numbered_ones(run):
    files = {"y.bg": "X\t0\t1000\t0\n" + GRAPH.replace("chr", "")}
    assert run("decode levels.json y.bg --format bed", files) == (0, "X\t0\t1000\t0\n" + CALLS.replace("chr", ""), "")


def test_intervals_with_holes_are_known_without_a_name(run):
    files = {"signal": text_of(("NC_1.1", start, start + 600, y) for _, start, _, y in ROWS[:150])}
    expected = bed_of(LEVELS, "NC_1.1", Y[:150], STARTS, STARTS + 600)
    assert run("decode levels.json signal --format bed", files) == (0, expected, "")


@pytest.mark.parametrize("header", ["", "ref\tsite\tdepth\n", "ref\thg38_pos\tdepth\n"])
def test_positions_under_any_name_do_not_become_row_numbers(run, header):
    files = {"y.tsv": header + text_of((name, start, y) for name, start, _, y in ROWS)}
    status, out, err = run("decode levels.json y.tsv --by 1 --column 3 --format bed", files)
    assert (status, out) == (1, "") and "--start" in err
    files = {"y.tsv": header + text_of(("chr1", step, y) for step, y in enumerate(Y))}
    expected = bed_of(LEVELS, "chr1", Y, range(300), range(1, 301))
    assert run("decode levels.json y.tsv --by 1 --column 3 --format bed", files) == (0, expected, "")


def test_quotation_marks_in_bed_swallow_no_rows(run, batching):
    names = {120: '"a', 200: 'b"'}
    files = {"y.bed": text_of((*row[:3], names.get(k, "n"), row[3], "+") for k, row in enumerate(ROWS))}
    status, _, err = run("decode levels.json y.bed", files)
    assert status == 1 and "row 121: a quotation mark is left open" in err


def test_a_chromosome_with_a_further_key_has_a_valid_name(run):
    files = {"y.csv": "sample,chrom,start,end,value\na,chr1,5,9,0\nb,chr1,5,9,0\n"}
    assert run("decode levels.json y.csv --by sample --format bed", files).out == "a_chr1\t5\t9\t0\nb_chr1\t5\t9\t0\n"


def test_a_time_is_no_coordinate(run):
    files = {"y.csv": "year,value\n1990,0.5\n1991,0.25\n"}
    assert run("decode levels.json y.csv --time year --format bed", files) == (0, "0\t0\t2\t0\n", "")
