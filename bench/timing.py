"""Side-by-side timing on a noisy machine."""

import platform
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import hmmfast as hf


def race(entrants: Mapping[str, Callable[[], object]], rounds: int = 5, seconds: float = 0.03) -> dict[str, float]:
    """The best time of each, in seconds. They take turns, and a quick one repeats until its turn has lasted."""
    best = dict.fromkeys(entrants, float("inf"))
    for _ in range(rounds):
        for name, call in entrants.items():
            turn = time.perf_counter()
            while (start := time.perf_counter()) - turn < seconds:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def describe_machine(packages: Iterable[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = [line for line in cpuinfo.read_text().splitlines() if "model name" in line] if cpuinfo.exists() else []
    processor = names[0].partition(":")[2].strip() if names else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", *packages))
    return f"{processor}; {hf.info()}; Python {platform.python_version()}, {versions}"
