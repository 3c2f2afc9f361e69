"""The code in the README, the manual and the Nile example runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for package in re.findall(r"^(?:import|from) (torch|torchcrf|jax|numpyro)\b", "\n".join(blocks), re.MULTILINE):
        pytest.importorskip(package)
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_the_figures_are_those_that_the_pages_draw_and_show():
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    shown = set(re.findall(r"\]\(figures/([\w.-]+)\)", text))
    assert shown == {path.name for path in ROOT.glob("docs/figures/*")}
    assert shown <= set(re.findall(r'savefig\("([\w.-]+)"', text))


def test_the_nile_changed_after_1898(capsys):
    runpy.run_path(str(ROOT / "examples" / "nile.py"))
    assert re.findall(r"^\d{4}-\d{4}", capsys.readouterr().out, re.MULTILINE) == ["1871-1898", "1899-1970"]
