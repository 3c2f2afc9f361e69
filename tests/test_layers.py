"""The order of the layers: a module imports only from its own and earlier ones, and never in a cycle.

Imports inside functions and for type checking count too.
"""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {"hmmcore": ROOT / "src", "hmmfast": ROOT / "python"}

# The names in one string are peers, which must not import each other.
CORE_LAYERS = [
    "base",
    "transitions laws",
    "emissions",
    "gaps",
    "engine",
    "filter",
    "smoother viterbi tangent ranking",
    "tangent_by_lane",
    "tangent_results information residuals fixed_lag streams stays best_paths",
    "trellis",
    "fitting",
    "score continuous compat",
    "_api_errors",
    "api",
]
PYTHON_LAYERS = [
    "_version errors storage",
    "_util",
    "_data",
    "linear",
    "results emissions",
    "transitions",
    "_inference",
    "model trellis alignment",
    "parametric regeneration streams",
    "learning continuous",
    "diagnostics loading",
    "torch jax",
    "accel distributed plot sklearn",
    "cli",
    "__main__",
]
LEARNING_LAYERS = ["gradient scores uncertainty", "batch", "online", "recursive"]


def modules():
    """From each module's name to its files."""
    found = {}
    for package, folder in SOURCES.items():
        for file in (folder / package).rglob("*"):
            if file.suffix in (".py", ".pyx", ".pxd"):
                name = ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
                found.setdefault(name, []).append(file)
    return found


MODULES = modules()


def imported_by(module):
    text = "\n".join(file.read_text() for file in MODULES[module])
    found = set(re.findall(r"^ *c?import (hmm[\w.]+)", text, re.MULTILINE))
    for source, names in re.findall(r"^ *from (hmm[\w.]+) c?import (\([^)]*\)|.*)", text, re.MULTILINE):
        for name in re.findall(r"[\w*]+", names.partition("#")[0]):
            found.add(f"{source}.{name}" if f"{source}.{name}" in MODULES else source)
    return (found & MODULES.keys()) - {module}


# A package's __init__ only gathers its names, or chooses its instruction set.
IMPORTS = {name: imported_by(name) for name, files in MODULES.items() if files[0].stem != "__init__"}


@pytest.mark.parametrize(
    ("package", "layers"), [("hmmcore", CORE_LAYERS), ("hmmfast", PYTHON_LAYERS), ("hmmfast.learning", LEARNING_LAYERS)]
)
def test_imports_go_down_the_layers(package, layers):
    height = {name: level for level, peers in enumerate(layers) for name in peers.split()}

    def part_of(module):
        return module.removeprefix(f"{package}.").partition(".")[0] if module.startswith(f"{package}.") else None

    assert {part_of(module) for module in IMPORTS} - {None} == height.keys()
    upward = [
        (module, target)
        for module, targets in IMPORTS.items()
        for target in targets
        if (own := part_of(module)) and (other := part_of(target)) and own != other and height[other] >= height[own]
    ]
    assert upward == []


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) >= len(IMPORTS)


def test_only_the_leaves_import_the_whole_package():
    users = {module.split(".")[1] for module, targets in IMPORTS.items() if "hmmfast" in targets}
    assert users <= {"cli"}


def test_the_kernels_do_not_import_the_python_package():
    assert [m for m, targets in IMPORTS.items() if m < "hmmfast" and any(t >= "hmmfast" for t in targets)] == []


def test_no_package_reads_the_private_names_of_another():
    """`accel` reads its hosts' private names, which is its job; and `torch` asks PyTorch how it is being called."""
    packages = {}
    for module, (file, *_) in MODULES.items():
        if module.startswith("hmmfast.") and not module.startswith(("hmmfast.accel", "hmmfast.torch")):
            packages.setdefault(module.split(".")[1], []).extend(ast.walk(ast.parse(file.read_text())))
    foreign = []
    for package, nodes in packages.items():
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
        own |= {"_replace", "_asdict", "_logpdf", "_set"}  # a named tuple's, one of SciPy's, and Immutable's setter
        for node in nodes:
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "super()"):
                foreign += [(package, node.attr)] if re.match(r"_[a-z]", node.attr) and node.attr not in own else []
            elif isinstance(node, ast.ImportFrom) and node.module.split(".")[:2] != ["hmmfast", package]:
                foreign += [(package, alias.name) for alias in node.names if re.match(r"_[a-z]", alias.name)]
    assert sorted(set(foreign)) == []
