"""Each command, and what it leaves behind when it fails."""

import errno
import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from cli_support import LEVELS, segments_of, series, table

import hmmfast as hf
from hmmfast.cli import report

NILE = Path(__file__).parents[2] / "examples" / "nile.csv"
Y = series(600)


def lines(values):
    return "".join(f"{y}\n" for y in values)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_segment_finds_the_change_in_the_nile(run):
    shutil.copy(NILE, "nile.csv")
    assert run("segment nile.csv --states 2") == (0, "sequence,start,end,state\n0,0,28,1\n0,28,100,0\n", "")
    assert run("segment nile.csv --states 2 --time year").out.endswith("0,0,28,1,1871,1898\n0,28,100,0,1899,1970\n")


def test_fit_and_segment_equal_the_library(run, batching):
    expected = hf.fit([Y[:400], Y[400:]], 2).model
    files = {"a.csv": table(Y[:400]), "b.csv": table(Y[400:], "STEP,Value"), "bad.csv": table(Y, "step,x") + "1,oops\n"}
    assert run("fit a.csv b.csv --states 2 -o model.json", files) == (0, "", "")
    model = hf.load("model.json")
    np.testing.assert_array_equal(model.parameters, expected.parameters)
    assert model.columns == ("value",)

    files = {"late.csv": table(Y) + "600,oops\n"}
    status, out, _ = run("segment bad.csv a.csv late.csv b.csv late.csv --states 2 --save-model again.json", files)
    assert (status, out) == (1, segments_of(expected, {"a.csv": Y[:400], "b.csv": Y[400:]}))
    assert Path("again.json").read_text() == Path("model.json").read_text()
    assert run("fit a.csv bad.csv --states 2 -o none.json").status == 1
    assert not Path("none.json").exists()


def test_labels_are_fitted_as_symbols(run, batching):
    words = np.array(["wet", "dry", "fog"])[(Y < 0).astype(int) + (Y < -1)]
    expected = hf.fit(words, 2).model
    files = {"y.csv": "step,sky\n" + "".join(f"{t},{word}\n" for t, word in enumerate(words))}
    assert run("segment y.csv --states 2 --save-model model.json", files).out == segments_of(expected, {"0": words})
    assert hf.load("model.json").emission.symbols == ("dry", "fog", "wet")
    assert run("learn y.csv --states 2 -o learnt.json").status == 0
    assert hf.load("learnt.json").emission.symbols == ("dry", "fog", "wet")


@pytest.mark.parametrize("codes", [(1, 2, 3), (-1, 0, 1), (200, 404, 3_000_000_001)])
def test_numbers_are_fitted_as_the_symbols_that_occur(run, batching, codes):
    y = np.array(codes)[(Y < 0).astype(int) + (Y < -1)]
    expected = segments_of(hf.fit(y, 2, "categorical").model, {"0": y})
    assert run("segment y.txt -k 2 --family categorical --save-model model.json", {"y.txt": lines(y)}).out == expected
    assert hf.load("model.json").emission.symbols == codes
    assert run("decode model.json y.txt") == (0, expected, "")
    assert "row 2, column 1: 7 is not one of" in run("decode model.json z.txt", {"z.txt": lines([y[0], 7, y[1]])}).err

    estimator = hf.RecursiveEstimator(2, "categorical")
    estimator.update(y[y != codes[2]])
    estimator.save("run.json")
    assert run("learn y.txt -k 2 --checkpoint run.json -o learnt.json").status == 0
    assert hf.load("learnt.json").emission.symbols == codes


@pytest.mark.parametrize("initial", [None, "free", "stationary"])
def test_the_first_state_is_fitted_as_in_the_library(run, initial):
    option = f"--initial {initial}" if initial else ""
    assert run(f"fit y.txt --states 2 {option} -o model.json", {"y.txt": lines(Y)}).status == 0
    assert hf.load("model.json").initial == pytest.approx(hf.fit(Y, 2, initial=initial).model.initial, abs=1e-15)


def test_a_bad_count_is_named(run):
    err = run("segment y.txt --states 2 --family poisson", {"y.txt": "3\n4\n-1\n"}).err
    assert "y.txt, row 3, column 1: -1 is not a whole number" in err


def test_an_impossible_observation_is_named(run):
    hf.HMM([[1.0]], hf.Poisson([0.0])).save("zero.json")
    files = {"y.csv": "id,n\na,0\nb,0\nb,2\nc,0\n"}
    assert "y.csv, index 1 of sequence 'b'" in run("decode zero.json y.csv --by id", files).err


@pytest.mark.parametrize("rule", ["viterbi", "posterior"])
def test_an_impossible_sequence_does_not_lose_the_others(run, batching, rule):
    model = hf.HMM([[0.9, 0.1], [0, 1]], hf.Categorical(np.eye(2), symbols=["new", "old"]), [1, 0])
    model.save("wear.json")
    sound = ["new"] * 90 + ["old"] * 60
    sequences = {"a": sound, "late": [*sound, "new", *sound], "b": sound[88:92], "short": ["old"], "c": ["new"]}
    sequences |= {"d": sound, "last": [*sound, "new"]}
    files = {"y.csv": "id,s\n" + "".join(f"{name},{word}\n" for name, words in sequences.items() for word in words)}
    status, out, err = run(f"decode wear.json y.csv --by id --rule {rule}", files)
    assert (status, out) == (1, segments_of(model, {name: np.array(sequences[name]) for name in "abcd"}))
    for place in ("index 150 of sequence 'late'", "index 0 of sequence 'short'", "index 150 of sequence 'last'"):
        assert place in err

    assert run(f"decode wear.json y.csv --by id --rule {rule} -o states.npy --posteriors laws.npy").status == 1
    expected = [int(word == "old") if len(name) == 1 else -1 for name, words in sequences.items() for word in words]
    assert np.load("states.npy").tolist() == expected
    np.testing.assert_array_equal(np.load("laws.npy")[:, 1], [np.nan if state < 0 else state for state in expected])

    files = {"y.csv": "id,s\na,old\nb,old\n", "out.csv": "old"}
    assert "none of its sequences" in run("decode wear.json y.csv --by id -o out.csv", files).err
    assert Path("out.csv").read_text() == "old"


def test_an_impossible_base_after_a_long_gap_is_placed(run, batching):
    hf.HMM([[0.9, 0.1], [0.1, 0.9]], hf.Categorical([[0.5, 0.5, 0, 0]] * 2, "ACGT")).save("two.json")
    status, out, err = run("decode two.json x.fa", {"x.fa": ">a\nA" + "N" * 3000 + "G\n>b\nAC\n"})
    assert (status, out.splitlines()[1:]) == (1, ["b,0,2,0"])
    assert "index 3001 of sequence 'a'" in err


def test_the_posterior_rule_takes_the_most_probable_state_at_each_step(run, batching):
    expected = LEVELS.smooth(Y).posterior.argmax(axis=1)
    assert (expected != LEVELS.viterbi(Y).states).any()
    out = run("decode levels.json y.csv --rule posterior", {"y.csv": table(Y)}).out
    _, starts, ends, states = np.loadtxt(out.splitlines()[1:], int, delimiter=",").T
    np.testing.assert_array_equal(np.repeat(states, ends - starts), expected)
    assert (np.diff(states) != 0).all()


@pytest.mark.parametrize(
    "error",
    [
        pa.ArrowMemoryError("malloc of size 64 failed"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
        ImportError("libarrow.so: failed to map segment from shared object"),
    ],
)
def test_running_short_of_memory_does_not_blame_the_file(run, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr("pyarrow.csv.read_csv", fail)
    assert run("decode levels.json a.csv a.csv", {"a.csv": table(Y)}) == (1, "", "hmmfast: error: out of memory\n")


def test_one_bad_file_leaves_the_rest(run, batching):
    os.mkdir("in")
    files = {"in/a.csv": table(Y), "in/b.csv": table(Y) + "600,oops\n", "in/c.txt": lines(Y[:50]), "in/.hidden": "?"}
    status, _, err = run("decode levels.json in -o out.csv absent.csv", files)
    assert status == 1
    assert Path("out.csv").read_text() == segments_of(LEVELS, {"in/a.csv": Y, "in/c.txt": Y[:50]})
    for message in ("in/b.csv, row 602, column 'value'", "absent.csv: No such file", "2 of 4 inputs failed"):
        assert message in err


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.npy", "out.bed.gz"])
def test_an_error_keeps_the_old_output(run, batching, output):
    files = {"y.csv": table(Y) + "600,oops\n", output: "old"}
    assert run(f"decode levels.json y.csv -o {output} --posteriors p.csv", files).status == 1
    assert Path(output).read_text() == "old"
    assert set(os.listdir()) == {"levels.json", "bases.json", *files}


def test_an_input_is_never_overwritten(run):
    assert "both an input and an output" in run("decode levels.json y.csv -o ./y.csv", {"y.csv": table(Y)}).err
    assert "the same place" in run("decode levels.json y.csv -o a.csv --posteriors a.csv").err
    assert "the same place" in run("decode levels.json y.csv --posteriors -").err
    assert Path("y.csv").read_text() == table(Y)


def test_a_full_disk_keeps_the_old_output(start):
    Path("out.csv").write_text("old")
    process = start(
        "decode levels.json - --steps -o out.csv",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert process.communicate(table(Y).encode()) == (b"", b"hmmfast: error: out.csv: File too large\n")
    assert process.returncode == 1
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_old_output(start, number):
    Path("out.csv").write_text("old")
    process = start("decode levels.json - -o out.csv", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    process.stdin.write(lines(series(30_000)).encode())  # more than a pipe holds, so the command is reading
    process.stdin.flush()
    process.send_signal(number)
    assert process.wait(60) == 130
    assert process.stderr.read() == b"hmmfast: interrupted\n"
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob("*.partial"))


def learnt_from(*parts):
    estimator = hf.RecursiveEstimator(2)
    for part in parts:
        estimator.update(part, [len(part)])
    return estimator.model.parameters


def test_learn_follows_a_pipe_and_resumes_after_being_killed(start):
    y, command = series(12_000), "learn - --states 2 --checkpoint run.json --every 0.05 -o model.json"
    process = start(command)
    for first, end in ((0, 9000), (9000, 9010)):
        process.stdin.write(lines(y[first:end]).encode())
        process.stdin.flush()
        wait_for(lambda end=end: os.path.exists("run.json") and hf.load("run.json").n_seen == end)
    process.kill()
    process.wait()
    assert set(os.listdir()) == {"levels.json", "bases.json", "run.json"}
    assert b"after 9,010 observations" in start(command).communicate(lines(y[9010:]).encode())[1]
    np.testing.assert_array_equal(hf.load("model.json").parameters, learnt_from(y))


def test_stopping_an_endless_pipe_writes_the_model(start):
    process = start("learn - --states 2 --checkpoint run.json --every 0.05 -o model.json")
    process.stdin.write(lines(Y).encode())
    process.stdin.flush()
    wait_for(lambda: os.path.exists("run.json") and hf.load("run.json").n_seen == len(Y))
    process.terminate()
    assert process.wait(60) == 130
    np.testing.assert_array_equal(hf.load("model.json").parameters, learnt_from(Y))


def test_learn_takes_up_a_file_where_it_left_it(run, batching):
    command = "learn a.txt b.txt --states 2 --checkpoint run.json"
    assert run(command, {"a.txt": lines(Y[:200]), "b.txt": lines(Y[200:333])}).status == 0
    model = json.loads(run(command, {"b.txt": lines(Y[200:])}).out)
    assert hf.load("run.json").n_seen == 600
    np.testing.assert_array_equal(model["emission"]["means"], learnt_from(Y[:200], Y[200:])[2:4])
    assert "are not those that the checkpoint took" in run(command, {"a.txt": lines(Y[1:300])}).err
    assert "the checkpoint run.json has 2" in run(command.replace("--states 2", "--states 3")).err


def test_sample_is_the_librarys_and_reads_back(run):
    drawn = LEVELS.sample(50, rng=3)
    rows = [line.split(",") for line in run("sample levels.json -n 50 --seed 3 --with-states").out.splitlines()]
    assert rows[0] == ["value", "state"]
    assert [(float(y), int(state)) for y, state in rows[1:]] == list(zip(*drawn, strict=True))
    for model in ("levels.json", "bases.json"):
        expected = segments_of(hf.load(model), {"0": hf.load(model).sample(200, rng=3).observations})
        for name in ("y.csv", "y.parquet", "y.npy"):
            assert run(f"sample {model} -n 200 --seed 3 -o {name}").status == 0
            assert run(f"decode {model} {name}") == (0, expected, "")


def test_info_and_help(run, capsys):
    assert f"instruction set: {hf.info().instruction_set}" in run("info").out
    assert "Gaussian HMM, 2 states" in run("info levels.json").out
    for command in ("", "segment", "fit", "decode", "learn", "sample", "info"):
        with pytest.raises(SystemExit, match="0"):
            run(f"{command} --help")
        assert f"examples:\n  hmmfast {command}" in capsys.readouterr().out


def test_without_the_extra_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setattr(report, "find_spec", lambda name: None)
    status, _, err = run("decode levels.json y.csv")
    assert status == 1
    assert 'pip install ".[cli]"' in err
