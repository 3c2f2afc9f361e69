"""Each script draws its figure, and all that docs/papers.md names exists."""

import operator
import re

import pytest
from scripts import ROOT, script

import hmmfast as hf

PAGE = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
SMALL = {
    "forgetting": {"n_runs": 2},
    "efficient_rate": {"n_steps": 3000, "n_runs": 2},
    "barriers": {"n_steps": 1000},
    "laplace_steps": {"n_steps": 20},
    "gaussian_steps": {"n_runs": 2},
    "diverging_path": {"n_steps": 1000},
    "log_concave": {"n_runs": 1},
}


@pytest.mark.parametrize("name", SMALL)
def test_a_script_draws_its_figure(name, tmp_path):
    figure = script(name).draw(**SMALL[name])
    figure.savefig(tmp_path / "figure.png", dpi=30)
    assert all(ax.has_data() for ax in figure.axes) and (tmp_path / "figure.png").stat().st_size > 1000


def test_the_page_names_the_scripts():
    assert set(re.findall(r"`examples/(\w+)\.py`", PAGE)) == set(SMALL)


def test_every_function_on_the_page_exists():
    names = re.findall(r"`(hf|ct)\.([\w.]+)", PAGE)
    assert len(names) > 20
    for package, name in names:
        assert callable(operator.attrgetter(name)(hf if package == "hf" else hf.continuous)), name


def test_every_test_on_the_page_exists():
    named = re.findall(r"\[(test_\w+)\]\(\.\./([\w/.]+)\)", PAGE)
    assert len(named) == len(re.findall(r"(?<!/)\btest_\w+", PAGE)) > 20
    for name, path in named:
        assert f"\ndef {name}(" in (ROOT / path).read_text(encoding="utf-8"), name
