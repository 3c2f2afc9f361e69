import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hmmfast as hf
from hmmcore.base.isa import AVAILABLE


def run(*arguments, **variables):
    return subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)


def run_kernel_tests(name):
    chosen = run(
        "-c", "import hmmcore.filter, hmmfast; print(hmmfast.info(), hmmcore.filter.__file__)", HMMFAST_ISA=name
    )
    assert f"'{name}'" in chosen.stdout and f"_{name}" in chosen.stdout
    kernels = str(Path(__file__).parent / "kernels")
    return run("-m", "pytest", "-x", "-p", "no:cacheprovider", "-k", "not long_1e8", kernels, HMMFAST_ISA=name)


def test_the_kernels_pass_in_every_other_instruction_set():
    others = [name for name in AVAILABLE if name != hf.info().instruction_set]
    if not others:
        pytest.skip("this machine has one instruction set")
    with ThreadPoolExecutor() as pool:
        for name, finished in zip(others, pool.map(run_kernel_tests, others), strict=True):
            assert finished.returncode == 0, f"{name}: {finished.stdout}{finished.stderr}"


def test_an_unknown_instruction_set_is_refused():
    assert (
        "HMMFAST_ISA is 'mmx', but this machine can run only: " + ", ".join(AVAILABLE)
        in run("-c", "import hmmfast", HMMFAST_ISA="mmx").stderr
    )


def test_import_loads_no_optional_package():
    loaded = run("-c", "import sys; from hmmfast import *; print(*sys.modules)").stdout.split()
    assert "hmmfast" in loaded and not {"scipy", "pandas", "tqdm", "pyarrow", "matplotlib", "dask"} & set(loaded)
