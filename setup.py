"""Translate each kernel to C once, then compile that C once for every instruction set."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("src")
GENERATED = Path("build", "cython")
HEADER = SOURCE / "hmmcore" / "simd.h"

# Modules that need no vector code are compiled once. The second is Cython's own memoryview support.
SHARED_UTILITY = "hmmcore._cyutility"
SCALAR_MODULES = {SHARED_UTILITY, "hmmcore.api", "hmmcore.cpu", "hmmcore.markov", "hmmcore.text", "hmmcore.threads"}
SCALAR_MODULES |= {
    f"hmmcore.continuous.{name}" for name in ("brackets", "gaussian", "knots", "laplace", "newton", "paths")
}

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"]

# Only explicit fma() calls fuse, so that a formula gives the same bits wherever it is inlined.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
    "binding": False,
}


def translated_modules() -> list[Extension]:
    modules = [
        Extension(".".join(path.relative_to(SOURCE).with_suffix("").parts), [str(path)])
        for path in sorted(SOURCE.rglob("*.pyx"))
    ]
    modules.append(Extension(SHARED_UTILITY, ["_cyutility.c"]))
    return cythonize(
        modules,
        build_dir=str(GENERATED),
        include_path=[str(SOURCE)],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_UTILITY,
        nthreads=os.cpu_count(),
        quiet=True,
    )


def variants(module: Extension) -> list[Extension]:
    """hmmcore.filter becomes hmmcore._avx2.filter and so on; hmmcore.isa puts one such folder on the import path."""
    translated = Path(module.sources[0])
    common = {"include_dirs": [str(HEADER.parent)], "depends": [str(HEADER), str(translated)]}
    if module.name in SCALAR_MODULES:
        return [Extension(module.name, [str(translated)], extra_compile_args=FLAGS, **common)]
    built = []
    for name, flags in INSTRUCTION_SETS.items():
        # Each variant needs a source of its own, or their object files would collide.
        stub = translated.with_suffix(f".{name}.c")
        if not stub.exists():
            stub.write_text(f'#include "{translated.name}"\n')
        qualified = module.name.replace("hmmcore.", f"hmmcore._{name}.", 1)
        built.append(Extension(qualified, [str(stub)], extra_compile_args=FLAGS + flags, **common))
    return built


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def copy_file(self, source: str, target: str, *args: object, **options: object) -> tuple[str, bool]:
        """An editable install copies into folders that hold no source, and so do not exist yet."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        return super().copy_file(source, target, *args, **options)


# Cython translates in worker processes, which may import this file.
if __name__ == "__main__":
    setup(
        ext_modules=[variant for module in translated_modules() for variant in variants(module)],
        cmdclass={"build_ext": BuildKernels},
    )
