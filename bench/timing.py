"""Side-by-side timing on a noisy machine."""

import argparse
import platform
import re
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np

import hmmfast as hf

Entrants = Mapping[str, Callable[[], object]]


def wait_for_idle_threads() -> None:
    """OpenBLAS, OpenMP and XLA leave their threads spinning after a call, which would slow the next entrant."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)  # longer than the tick at which the kernel charges other threads
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("some thread of this process is still busy a second after the last call")


def race(entrants: Entrants, rounds: int = 5, seconds: float = 0.03, cpu: bool = False) -> dict[str, float]:
    """The best time of each, in seconds. They take turns, and a quick one repeats until its turn has lasted."""
    best = dict.fromkeys(entrants, float("inf"))
    # Calls are timed in groups that last long enough for the clock. CPU time in other threads shows only at a tick.
    clock, shortest = (time.process_time, 0.02) if cpu else (time.perf_counter, 1e-4)
    for _ in range(rounds):
        for name, call in entrants.items():
            wait_for_idle_threads()
            end, repeats, taken = clock() + seconds, 1, 0.0
            while (start := clock()) < end or taken < shortest:
                for _ in range(repeats):
                    call()
                if (taken := clock() - start) < shortest:
                    repeats *= 2
                else:
                    best[name] = min(best[name], taken / repeats)
    return best


class Run(argparse.Namespace):
    """The command line that the benchmarks share."""

    seed: int
    only: str
    cpu: bool

    @staticmethod
    def parser(description: str | None) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("seed", type=int, nargs="?", default=0)
        parser.add_argument("--only", default="", metavar="REGEX", help="run the rows whose names match")
        parser.add_argument("--cpu", action="store_true", help="on a busy machine: CPU time, summed over threads")
        return parser

    def wants(self, name: str) -> bool:
        return re.search(self.only, name) is not None

    def rng(self, name: str) -> np.random.Generator:
        """A row gets the same input whichever others are run."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def clock(self) -> float:
        return time.process_time() if self.cpu else time.perf_counter()

    def race(self, entrants: Entrants, rounds: int = 5) -> dict[str, float]:
        return race(entrants, min(rounds, 2) if self.cpu else rounds, cpu=self.cpu)

    def describe(self, packages: Iterable[str]) -> None:
        print(describe_machine(packages), f"seed {self.seed}; {'CPU' if self.cpu else 'elapsed'} time", sep="\n")


class Table:
    """Markdown, printed as it comes. A table without rows prints nothing."""

    def __init__(self, title: str, *columns: str) -> None:
        self.head = f"\n{title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|\n"

    def add(self, *cells: object) -> None:
        print(f"{self.head}| {' | '.join(map(str, cells))} |", flush=True)
        self.head = ""


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:.{0 if seconds >= 100 * size else 1}f} {unit}"


def describe_machine(packages: Iterable[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = [line for line in cpuinfo.read_text().splitlines() if "model name" in line] if cpuinfo.exists() else []
    processor = names[0].partition(":")[2].strip() if names else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", *packages))
    return f"{processor}; {hf.info()}; Python {platform.python_version()}, {versions}"
