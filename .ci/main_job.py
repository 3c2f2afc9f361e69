"""Run the README's command and its Python on an installed hmmfast, and check the answers.

An argument names the instruction set that must be chosen.
"""

import contextlib
import csv
import platform
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy

import hmmfast as hf
from hmmfast.cli.main import main

ROOT = Path(__file__).resolve().parents[1]

assert ROOT / "python" not in Path(hf.__file__).parents, "this is the source tree, not an installed package"
chosen = hf.info().instruction_set
assert sys.argv[1:] in ([], [chosen]), f"{chosen} was chosen"

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    assert main(["segment", str(ROOT / "examples" / "nile.csv"), "--states", "2", "--time", "year", "-o", "o.csv"]) == 0
    periods = [(row["first_label"], row["last_label"]) for row in csv.DictReader(Path("o.csv").read_text().split())]
    assert periods == [("1871", "1898"), ("1899", "1970")], periods
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)), {})

# Long enough for vector lanes and threads, which must agree with a stream that takes one step at a time.
model = hf.HMM([[0.95, 0.05], [0.1, 0.9]], hf.Gaussian(means=[0, 3], variances=[1, 2]))
y = model.sample(50_000, rng=0).observations
decoder = hf.Decoder(model)
np.testing.assert_array_equal(model.viterbi(y, workers=2).states, np.r_[decoder.update(y), decoder.finish()])
np.testing.assert_allclose(model.smooth(y, workers=2).posterior[-1], hf.Filter(model).update(y).filtered[-1], 1e-9)

versions = f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}"
print(f"the main job ran on {platform.system()} {platform.machine()}, {chosen}: {versions}")
