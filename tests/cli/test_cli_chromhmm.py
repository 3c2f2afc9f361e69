"""ChromHMM's binarized files."""

import gzip

import numpy as np
import pytest

import hmmfast as hf


def marked(n_marks):
    return hf.HMM([[0.95, 0.05], [0.1, 0.9]], hf.Bernoulli(np.outer([0.05, 0.9], np.ones(n_marks))), [0.5, 0.5])


def binarized(cell, chromosome, marks):
    names = "\t".join(f"H3K{mark}me3" for mark in range(marks.shape[1]))
    rows = "".join("\t".join(map(str, row)) + "\n" for row in np.nan_to_num(marks, nan=2).astype(int))
    return f"{cell}\t{chromosome}\n{names}\n{rows}"


def marks_of(n_marks, seed):
    marks = marked(n_marks).sample(400, seed).observations.astype(float)
    marks[np.random.default_rng(seed).random(marks.shape) < 0.05] = np.nan
    return marks


def bed(model, chromosome, marks, width=200, more=""):
    segments = model.viterbi(marks).segments()
    return "".join(f"{chromosome}\t{a * width}\t{b * width}\t{state}{more}\n" for _, a, b, state in segments)


@pytest.mark.parametrize("n_marks", [1, 2, 5])
def test_from_files_to_bed(run, batching, n_marks):
    first, second = marks_of(n_marks, 0), marks_of(n_marks, 1)
    files = {
        "K_1_binary.txt.gz": gzip.compress(binarized("K", "1", first).encode()),
        "K_X_binary.txt": binarized("K", "X", second).replace("\n", "\r\n"),
    }
    flags = "-k 2 --family bernoulli --restarts 0 --format bed --save-model m.json"
    status, out, err = run(f"segment {' '.join(files)} {flags}", files)
    model = hf.load("m.json")
    assert (status, err) == (0, "")
    assert out == bed(model, "1", first) + bed(model, "X", second)
    expected = hf.fit([first, second], 2, "bernoulli", restarts=0).model
    np.testing.assert_allclose(model.parameters, expected.parameters, rtol=1e-6)


def test_several_cell_types_get_a_column(run, batching):
    model, first, second = marked(3), marks_of(3, 0), marks_of(3, 1)
    model.save("m.json")
    files = {"a_binary.txt": binarized("A", "chr1", first), "b_binary.txt": binarized("B", "chr1", second)}
    out = run("decode m.json a_binary.txt b_binary.txt --format bed", files).out
    assert out == bed(model, "chr1", first, more="\tA") + bed(model, "chr1", second, more="\tB")
    assert run("decode m.json a_binary.txt b_binary.txt --steps").out.startswith(
        "sequence,index,start,end,state,cell\n"
    )
    err = run("decode m.json a_binary.txt c_binary.txt --format bed", {"c_binary.txt": files["a_binary.txt"]}).err
    assert "an earlier input has 'chr1' too" in err


def test_another_name_and_another_width(run):
    model, marks = marked(3), marks_of(3, 0)
    model.save("m.json")
    out = run("decode m.json marks.txt --row-width 50 --format bed", {"marks.txt": binarized("A", "chr2", marks)}).out
    assert out == bed(model, "chr2", marks, 50)


def test_the_family_is_bernoulli_by_default(run):
    assert run("fit a_binary.txt -k 2 -o m.json", {"a_binary.txt": binarized("A", "chr1", marks_of(3, 0))}).status == 0
    assert isinstance(hf.load("m.json").emission, hf.Bernoulli)


def test_a_bad_mark_is_placed(run):
    err = run("fit a_binary.txt -k 2", {"a_binary.txt": "A\tchr1\nx\ty\tz\n0\t1\t2\n0\t3\t0\n"}).err
    assert "row 4, column 'y': 3 is not 0 or 1" in err
