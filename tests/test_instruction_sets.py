import os
import subprocess
import sys
from pathlib import Path

import pytest

import hmmfast as hf
from hmmcore.isa import AVAILABLE


def run(*arguments, **variables):
    return subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("name", [name for name in AVAILABLE if name != hf.info().instruction_set])
def test_the_kernels_pass_in_every_other_instruction_set(name):
    chosen = run(
        "-c", "import hmmcore.filter, hmmfast; print(hmmfast.info(), hmmcore.filter.__file__)", HMMFAST_ISA=name
    )
    assert f"'{name}'" in chosen.stdout and f"_{name}" in chosen.stdout
    finished = run(
        "-m", "pytest", "-x", "-p", "no:cacheprovider", str(Path(__file__).parent / "kernels"), HMMFAST_ISA=name
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_an_unknown_instruction_set_is_refused():
    assert (
        "HMMFAST_ISA is 'mmx', but this machine can run only: baseline"
        in run("-c", "import hmmfast", HMMFAST_ISA="mmx").stderr
    )


def test_import_loads_no_optional_package():
    loaded = run("-c", "import sys, hmmfast; print(*sys.modules)").stdout.split()
    assert "hmmfast" in loaded and not {"scipy", "pandas", "tqdm"} & set(loaded)
