"""A benchmark's own Cython module, compiled for the instruction set that hmmfast is using."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

import hmmfast as hf

HERE = Path(__file__).resolve().parent
FLAGS = {"baseline": "", "avx2": "-mavx2 -mfma", "avx512": "-mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma"}


@cache
def compiled(name: str, more_flags: str = "") -> ModuleType:
    flags = f"-O3 -I{HERE.parent / 'src' / 'hmmcore' / 'base'} {FLAGS[hf.info().instruction_set]} {more_flags}"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(HERE / f"{name}.pyx", folder)
        command = [sys.executable, "-m", "Cython.Build.Cythonize", "-iq", f"{name}.pyx"]
        subprocess.run(command, cwd=folder, env=os.environ | {"CFLAGS": flags}, stdout=subprocess.DEVNULL, check=True)
        sys.path.insert(0, folder)
        return importlib.import_module(name)
