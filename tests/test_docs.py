"""The code in the README, the main pages of the manual and the Nile example runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/models.md", "docs/streams.md", "docs/learning.md", "docs/continuous.md"]
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_the_nile_changed_after_1898(capsys):
    runpy.run_path(str(ROOT / "examples" / "nile.py"))
    assert re.findall(r"^\d{4}-\d{4}", capsys.readouterr().out, re.MULTILINE) == ["1871-1898", "1899-1970"]
