import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "diverging_path.py"))


def test_the_law_of_example_2_3_is_invariant():
    model = EXAMPLE["walk"]()
    assert_allclose((model.initial @ model.transition)[:-2], model.initial[:-2], rtol=1e-14)


def test_the_path_of_example_2_3_is_formula_2_4():
    model, rng = EXAMPLE["walk"](), np.random.default_rng(0)
    for n in [1, 2, 5, 30, 1000] * 10:
        parts = EXAMPLE["sample_parts"](n, rng)
        assert_array_equal(model.viterbi(EXAMPLE["log_densities"](parts)).states + 1, max(parts.max(), 2))


def test_the_path_diverges_and_the_decoder_settles_nothing(capsys):
    EXAMPLE["main"]()
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert int(rows[-1][2]) >= int(rows[0][2]) + 3
    assert all(row[3:] == ["True", "0"] for row in rows)
