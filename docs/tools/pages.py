"""MkDocs's hooks: the pages that are not files in docs/, and links that leave docs/.

Links are written as GitHub reads them. On the site, one to a source file leads to a copy of it.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

import hmmfast
from hmmfast.emissions.family import Family

ROOT = Path(__file__).parents[2]
MOVED = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
MODULES = ("plot", "sklearn", "continuous", "distributed", "accel", "torch", "jax")
RESULTS = [
    "learning.batch.result.FitResult",
    "learning.batch.derived.Estimate",
    "learning.batch.selection.Selection",
    *(f"results.{name}Result" for name in ("Filter", "Smooth", "TrellisSmooth", "Viterbi", "Tangent", "Update")),
    *(f"results.{name}" for name in ("Alignment", "BestPaths", "Sample", "Forecast")),
    "diagnostics.Diagnosis",
    "regeneration.Settling",
    *(f"continuous.results.{name}Result" for name in ("Path", "GridPath", "GridFilter", "GridSmooth")),
]
STYLE = """
.wy-nav-content { max-width: 960px; }
.rst-content table.docutils td, .rst-content table.docutils th { white-space: normal; }
.rst-content .highlight .err, .rst-content .highlight pre code { border: 0; }
.rst-content .highlight pre code { padding: 0; }
.doc-children { border-left: 3px solid #e1e4e5; padding-left: 1.2em; }
"""
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=(?:#[\w-]+)?\))")


def entries(module: str, names: list[str], options: str = "") -> str:
    return "".join(f"\n::: {module}.{name}\n    options: {{{options}}}\n" for name in names)


def is_family(name: str) -> bool:
    value = getattr(hmmfast, name)
    return isinstance(value, type) and issubclass(value, Family)


def reference() -> dict[str, str]:
    """The subpackages are read and not imported, so that the site builds without PyTorch, JAX or Dask."""
    names = [name for name in hmmfast.__all__ if not name.startswith("_")]
    families = [name for name in names if is_family(name)]
    pages = {
        "hmmfast": "# hmmfast\n" + entries("hmmfast", [name for name in names if name not in families]),
        # A family's methods are the library's own interface to it.
        "families": "# Families\n" + entries("hmmfast", families, "members: false, inherited_members: false"),
        "results": "# Results\n" + entries("hmmfast", RESULTS, "merge_init_into_class: false"),
    }
    package = griffe.load("hmmfast", search_paths=[ROOT / "python"])
    for name in MODULES:
        module = package[name]
        pages[name] = f"# {module.path}\n\n{module.docstring.value}\n" + entries(module.path, module.exports)
    return {f"reference/{name}.md": text for name, text in pages.items()}


def relinked(path: str, sources: set[str]) -> str:
    """A page of the repository, with the site's links. The source files that it links to are added to `sources`."""

    def on_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        if target.startswith("docs/"):
            return target.removeprefix("docs/")
        if target in MOVED:
            return MOVED[target]
        sources.add(target)
        return f"source/{target}.txt"

    return LINK.sub(on_site, (ROOT / path).read_text(encoding="utf-8"))


def on_files(files: Files, config: MkDocsConfig, **_: Any) -> Files:
    sources: set[str] = set()
    for page in files.documentation_pages():
        page.content_string = relinked(f"docs/{page.src_uri}", sources)
    made = {page: relinked(path, sources) for path, page in MOVED.items()} | reference()
    made |= {f"source/{path}.txt": (ROOT / path).read_text(encoding="utf-8") for path in sources}
    made["style.css"] = HtmlFormatter(nobackground=True).get_style_defs(".highlight") + STYLE
    for uri, text in made.items():
        files.append(File.generated(config, uri, content=text))
    return files
