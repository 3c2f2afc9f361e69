"""Memory, and the floating-point mode."""

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from calls import CALLS

from models import example

IS_SANITIZED = bool(os.environ.get("HMMFAST_SANITIZED")) or "libasan" in os.environ.get("LD_PRELOAD", "")
measures_memory = pytest.mark.skipif(
    sys.platform != "linux" or IS_SANITIZED, reason="needs Linux's account of memory, which a sanitizer distorts"
)


def lines_of(job):
    """From a process of its own, whose memory nothing else has touched."""
    folder = Path(__file__).parent
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder.parent), os.environ.get("PYTHONPATH")])),
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_MMAP_THRESHOLD_": "65536",  # so that what is freed goes back to the system
        "MALLOC_ARENA_MAX": "1",
    }
    command = [sys.executable, folder / "memory.py", job]
    finished = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stdout[-500:] + finished.stderr
    return dict(line.rsplit(": ", 1) for line in finished.stdout.splitlines())


@measures_memory
def test_running_out_of_memory_is_a_memory_error_that_harms_nothing():
    n_failures = lines_of("starve")
    assert n_failures.keys() == CALLS.keys() and sum(count != "0" for count in n_failures.values()) >= 20


@measures_memory
def test_memory_does_not_grow_with_the_number_of_calls():
    growth = lines_of("repeat")
    assert int(growth.pop("calls")) >= 100_000
    assert {name: size for name, size in growth.items() if int(size) > 65_536} == {}


def float_mode():
    """What arithmetic shows of it: whether subnormals are made and read, and the direction of rounding."""
    tiny, one = np.array([1e-300, 1e-310]), np.array([1.0, -1.0])
    with np.errstate(all="ignore"):
        return (tiny * [1e-10, 1e10]).tobytes(), (one + 1e-20).tobytes(), (one - 1e-20).tobytes()


@pytest.mark.parametrize("name", CALLS)
def test_the_floating_point_mode_is_left_as_it_was(name):
    model, y = example("gaussian", 3, 3000)
    before, errors = float_mode(), np.geterr()
    CALLS[name](model, y)
    with pytest.raises(ValueError, match="inf"):
        CALLS[name](model, np.append(y, np.inf))
    assert float_mode() == before and np.geterr() == errors and np.frombuffer(before[0]).all()


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="knows the layout of fenv_t")
@pytest.mark.parametrize("bits", [0x8040, 0x6000], ids=["flush to zero", "round to zero"])
def test_a_mode_that_the_host_chose_is_kept(bits):
    libm, (usual, chosen) = ctypes.CDLL(None), ((ctypes.c_uint32 * 8)() for _ in range(2))
    model, y = example("gaussian", 3, 3000)
    before = float_mode()
    libm.fegetenv(usual), libm.fegetenv(chosen)
    chosen[7] |= bits  # MXCSR
    try:
        libm.fesetenv(chosen)
        expected = float_mode()
        for name in "smooth", "viterbi", "gradient", "Decoder", "newton", "blocks", "knots path":
            CALLS[name](model, y)
            assert float_mode() == expected != before, name
    finally:
        libm.fesetenv(usual)
