"""The command line end to end, in fresh processes: python bench/cli.py [fasta] [tables] [files] [sort] [--scale 0.1]

It writes up to 6 GB to the temporary folder, and needs hmmlearn. With --against CLONE, each job also runs on that
clone of hmmfast, which must be built in place.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import hmmfast as hf
from timing import describe_machine

BASES = hf.HMM(
    [[0.999, 0.001], [0.001, 0.999]],
    hf.Categorical([[0.3, 0.2, 0.2, 0.3], [0.2, 0.31, 0.29, 0.2]], "ACGT"),
    [0.5, 0.5],
)
LEVELS = hf.HMM(np.full((3, 3), 0.005) + 0.985 * np.eye(3), hf.Gaussian([-2, 0, 2], 1.0), columns=["value"])

WITH_HMMLEARN = """
import json, sys
import numpy as np
from hmmlearn.hmm import CategoricalHMM
saved, peer = json.load(open(sys.argv[1])), CategoricalHMM(2)
peer.startprob_, peer.transmat_ = np.array(saved["initial"]), np.array(saved["transition"])
peer.emissionprob_ = np.array(saved["emission"]["probs"])
text = open(sys.argv[2], "rb").read().partition(b"\\n")[2]
codes = np.frombuffer(text.translate(bytes.maketrans(b"ACGT", bytes(range(4))), b"\\n"), np.uint8)
states = peer.predict(codes[:, None])
edges = [0, *(np.flatnonzero(np.diff(states)) + 1).tolist(), len(states)]
open(sys.argv[3], "w").writelines(f"chr\\t{a}\\t{b}\\t{states[a]}\\n" for a, b in zip(edges, edges[1:]))
"""
READERS = {
    "Arrow's read_csv": "csv.read_csv(path)",
    "Arrow's read_csv, one column": "csv.read_csv(path, None, None, csv.ConvertOptions(include_columns=['value']))",
    "Arrow's open_csv": "sum(map(len, csv.open_csv(path)))",
}
# A child's peak starts from its parent's size, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6)
"""
IN_CLONE = """
import runpy, sys
clone = sys.argv.pop(1)
sys.path[:0] = [f"{clone}/src", f"{clone}/python"]
runpy.run_module("hmmfast", run_name="__main__")
"""
SAVE_IN_CLONE = """
import pickle, sys
sys.path[:0] = [f"{sys.argv[1]}/src", f"{sys.argv[1]}/python"]
import hmmfast as hf
kind, fields, transition, initial, columns = pickle.load(sys.stdin.buffer)
hf.HMM(transition, getattr(hf, kind)(**fields), initial, columns=columns).save(sys.argv[2])
"""


def save(model: hf.HMM, path: Path, clone: Path | None) -> None:
    """In the clone's format, if there is one: later versions read it, but it may not read theirs."""
    if clone is None:
        model.save(path)
        return
    parts = type(model.emission).__name__, model.emission._fields(), model.transition, model.initial, model.columns
    subprocess.run([sys.executable, "-c", SAVE_IN_CLONE, clone, path], input=pickle.dumps(parts), check=True)


def compare(title: str, commands: dict[str, list[object]], rounds: int = 3, clone: Path | None = None) -> None:
    """The best time and the highest peak of each. They take turns."""
    if clone is not None:
        ours = {name: command[2:] for name, command in commands.items() if command[:2] == ["-m", "hmmfast"]}
        commands = {f"{name}, in {clone.name}": ["-c", IN_CLONE, clone, *ours[name]] for name in ours} | commands
    runs: dict[str, list[list[float]]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            report = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, command)])
            runs[name].append([float(word) for word in report.split()])
    print(title)
    for name, figures in runs.items():
        seconds, cpu_seconds, _ = np.min(figures, axis=0)
        print(
            f"  {name:36} {seconds:7.2f} s {cpu_seconds:7.2f} s of CPU {np.max(figures, axis=0)[2]:7.0f} MB", flush=True
        )


def decode(model: Path, data: Path, output: Path) -> list[object]:
    return ["-m", "hmmfast", "decode", model, data, "-o", output]


def fasta(folder: Path, scale: float, clone: Path | None) -> None:
    model, genome, bed = folder / "bases.json", folder / "genome.fa", folder / "genome.bed"
    save(BASES, model, clone)
    on_codes = hf.HMM(BASES.transition, hf.Categorical(BASES.emission.probs), BASES.initial)
    for length in (int(100e6 * scale), int(500e6 * scale)):
        parts = [on_codes.sample(length // 50, rng=seed).observations.astype(np.uint8) for seed in range(50)]
        with genome.open("wb") as file:
            file.write(b">chr\n")
            for part in parts:
                letters = np.frombuffer(b"ACGT", np.uint8)[part].reshape(-1, 80)
                file.write(np.pad(letters, ((0, 0), (0, 1)), constant_values=ord("\n")).data)
        commands = {"hmmfast decode": decode(model, genome, bed)}
        if length <= 100e6 * scale:
            commands["Python and hmmlearn"] = ["-c", WITH_HMMLEARN, model, genome, folder / "peer.bed"]
        compare(f"FASTA to BED, {length:,} bases", commands, clone=clone)
        whole = on_codes.viterbi(np.concatenate(parts), out=np.empty(length, np.int8)).segments()
        written = np.loadtxt(bed, np.int64, usecols=(1, 2, 3))
        assert np.array_equal(written.T, [whole.start, whole.end, whole.state])
        print(f"  its {len(written):,} segments equal those of viterbi on the whole array")


def tables(folder: Path, scale: float, clone: Path | None) -> None:
    model, output = folder / "levels.json", folder / "segments.csv"
    save(LEVELS, model, clone)
    for length in (int(10e6 * scale), int(100e6 * scale)):
        values = LEVELS.sample(length, rng=0).observations.round(6)
        table = pa.table({"step": np.arange(length), "value": values})
        for suffix, write in ((".csv", csv.write_csv), (".parquet", parquet.write_table), (".npy", None)):
            data = folder / f"levels{suffix}"
            np.save(data, values) if write is None else write(table, data)
            commands = {"hmmfast decode": decode(model, data, output)}
            for name, call in READERS.items() if suffix == ".csv" else ():
                commands[name] = ["-c", f"import sys; from pyarrow import csv; path = sys.argv[1]; {call}", data]
            compare(f"{suffix} to segments, {length:,} rows", commands, clone=clone)
            data.unlink()


def files(folder: Path, scale: float, clone: Path | None) -> None:
    model, output, traces = folder / "levels.json", folder / "segments.csv", folder / "traces"
    save(LEVELS, model, clone)
    traces.mkdir()
    count = int(10_000 * scale)
    for number, values in enumerate(LEVELS.sample(200 * count, rng=0).observations.reshape(count, -1).tolist()):
        (traces / f"{number}.csv").write_text("step,value\n" + "".join(f"{t},{y:.4f}\n" for t, y in enumerate(values)))
    commands = {"one file": decode(model, traces / "0.csv", output), f"{count:,} files": decode(model, traces, output)}
    compare("CSV files of 200 rows, in one call", commands, clone=clone)


def sort(folder: Path, scale: float, _: Path | None) -> None:
    """A hundred sequences, whose rows are dealt at random to 20 partitions."""
    model, output, warehouse = folder / "levels.json", folder / "segments.csv", folder / "warehouse"
    LEVELS.save(model)
    n_sequences, length = 100, int(1e6 * scale)
    values = LEVELS.sample(n_sequences * length, rng=0).observations
    for shard, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(values)), 20)):
        (warehouse / f"shard={shard}").mkdir(parents=True)
        table = pa.table({"id": rows // length, "t": rows % length, "value": values[rows]})
        parquet.write_table(table, warehouse / f"shard={shard}" / "part-0.parquet")
    command = [*decode(model, warehouse, output), "--by", "id", "--time", "t", "--sort"]
    compare(f"A shuffled Parquet data set, {len(values):,} rows", {"hmmfast decode --sort": command}, rounds=1)
    whole = LEVELS.viterbi(values, [length] * n_sequences).segments()
    written = np.loadtxt(output, np.int64, delimiter=",", skiprows=1, usecols=(0, 1, 2, 3))
    assert np.array_equal(written.T, [whole.sequence, whole.start, whole.end, whole.state])
    print(f"  its {len(written):,} segments equal those of viterbi on the rows in order")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"fasta": fasta, "tables": tables, "files": files, "sort": sort}
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--against", type=Path, metavar="CLONE")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    print(describe_machine(["pyarrow", "duckdb", "hmmlearn"]))
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch), options.scale, options.against)
