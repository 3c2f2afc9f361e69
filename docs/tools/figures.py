"""Redraw docs/figures. Each page that shows one of them is run, and the pictures that its code saves are kept.

Usage: python docs/tools/figures.py
"""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parents[1]


def redraw(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    names = re.findall(r"\]\(figures/([\w-]+\.png)\)", text)
    if not names:
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), page, "exec"), {})
        for name in names:
            with Image.open(name) as picture:
                # A palette makes the file several times smaller.
                small = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / "figures" / name, optimize=True)


if __name__ == "__main__":
    matplotlib.use("agg")
    for page in sorted(DOCS.glob("*.md")):
        redraw(page)
