"""The two jobs of test_resources.py, each of which needs a process to itself. Linux only."""

import gc
import resource
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from calls import CALLS, LINEAR, STREAMS, flat

from models import example


def memory_in_use():
    """Bytes of address space, and resident bytes."""
    return [int(pages) * resource.getpagesize() for pages in Path("/proc/self/statm").read_text().split()[:2]]


def fill_the_heap(ballast):
    """Its free parts would serve allocations that are meant to fail."""
    size = memory_in_use()[0]
    while memory_in_use()[0] == size:
        ballast.append(bytearray(60_000))


def starve():
    """Give each call more and more room, so that each of its large allocations fails in turn."""
    model, y = example("gaussian", 3, 40_000)
    usual = resource.getrlimit(resource.RLIMIT_AS)
    ballast = []
    for name, call in CALLS.items():
        expected, room, n_failures = flat(call(model, y)), 50_000, 0
        fill_the_heap(ballast)
        while True:
            resource.setrlimit(resource.RLIMIT_AS, (memory_in_use()[0] + room, usual[1]))
            try:
                result = call(model, y)
                break
            except MemoryError:
                room, n_failures = room * 3 // 2, n_failures + 1
            finally:
                resource.setrlimit(resource.RLIMIT_AS, usual)
        np.testing.assert_array_equal(flat(result), expected, name)
        print(f"{name}: {n_failures}", flush=True)


def repeat():
    model, y = example("gaussian", 3, 8)
    streams = {name: make(model) for name, make in STREAMS.items() if name != "warm-up"}

    def fail():
        with suppress(ValueError):
            model.viterbi([0, np.inf])

    often = {"log_likelihood": lambda: model.log_likelihood(y), "viterbi": lambda: model.viterbi(y, workers=2)}
    seldom = {name: lambda name=name: CALLS[name](model, y) for name in ("filter", "smooth", "gradient", "tangent")}
    seldom |= {name: lambda stream=stream: stream.update(y) for name, stream in streams.items()}
    seldom |= {f"{name} path": lambda linear=linear: linear.viterbi(y) for name, linear in LINEAR.items()}
    seldom |= {"a new model": lambda: model.with_parameters(model.parameters).smooth(y), "an error": fail}
    total = 0
    for calls, count in (often, 50_000), (seldom, 2000):
        for name, call in calls.items():
            sizes = []
            for n_calls in 300, count, count:
                for _ in range(n_calls):
                    call()
                gc.collect()
                sizes.append(memory_in_use()[1])
            total += 2 * count
            print(f"{name}: {np.diff(sizes).min()}")  # a leak shows in both halves
    print(f"calls: {total}")


if __name__ == "__main__":
    {"starve": starve, "repeat": repeat}[sys.argv[1]]()
