import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from cli_support import BASES, LEVELS

import hmmcore
import hmmfast
from hmmfast.cli import bigwig, columnar, decoding, delimited, grouping, intervals, npy, outputs, sources, spool
from hmmfast.cli.main import main
from hmmfast.streams import long_gaps


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a new folder that holds levels.json, bases.json and the given files."""
    monkeypatch.chdir(tmp_path)
    LEVELS.save("levels.json")
    BASES.save("bases.json")

    def run(command, files=None):
        for name, content in (files or {}).items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Outcome(main(command.split()), *capsys.readouterr())

    return run


@pytest.fixture
def start(run):
    """Starts a command as a process, in the same folder."""
    roots = os.pathsep.join(str(Path(package.__file__).resolve().parents[1]) for package in (hmmcore, hmmfast))
    started = []

    def start(command, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        arguments = [sys.executable, "-B", "-m", "hmmfast", *command.split()]
        started.append(subprocess.Popen(arguments, env=os.environ | {"PYTHONPATH": roots}, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(params=["whole", "in small batches"])
def batching(request, monkeypatch):
    """The second makes small inputs cross every seam, and go to disk."""
    if request.param != "whole":
        monkeypatch.setattr(sources, "CHUNK_BYTES", 397)
        monkeypatch.setattr(delimited, "_LEAST_SAMPLE", 100)
        monkeypatch.setattr(spool, "MEMORY_BYTES", 1000)
        monkeypatch.setattr(outputs, "_ROWS_AT_A_TIME", 5)
        monkeypatch.setattr(long_gaps, "PROBE_STEPS", 8)
        for module in (bigwig, columnar, decoding, grouping, intervals, npy):
            monkeypatch.setattr(module, "BATCH_VALUES", 23)
