"""Translate each kernel to C once, then compile that C once for every instruction set."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

# Bounds checks and sanitizers, for .ci/check-sanitizers.
CHECKED = os.environ.get("HMMFAST_CHECKED") == "1"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []

SOURCE = Path("src")
BUILD = Path("build", "checked") if CHECKED else Path("build")
HEADER = SOURCE / "hmmcore" / "base" / "simd.h"

# Modules that need no vector code are compiled once. The second is Cython's own memoryview support.
SHARED_UTILITY = "hmmcore._cyutility"
SCALAR_MODULES = {SHARED_UTILITY, "hmmcore.api", "hmmcore.transitions.markov"}
SCALAR_MODULES |= {f"hmmcore.base.{name}" for name in ("cpu", "text", "threads")}
SCALAR_MODULES |= {
    f"hmmcore.continuous.{name}" for name in ("brackets", "gaussian", "knots", "laplace", "newton", "paths")
}

# On macOS, ARCHFLAGS overrides the processors that Python itself was built for.
TARGET = (sys.platform == "darwin" and os.environ.get("ARCHFLAGS")) or sysconfig.get_platform()
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if any(name in TARGET for name in ("x86_64", "amd64", "universal2")):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"]

# One build serves Python 3.11 and later. Free-threaded Python has no limited API, and gets a build of its own.
ABI3 = not sysconfig.get_config_var("Py_GIL_DISABLED")
MACROS = [("Py_LIMITED_API", "0x030B0000")] if ABI3 else []

# Only explicit fma() calls fuse, so that a formula gives the same bits wherever it is inlined.
FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fwrapv"]
FLAGS += ["-Wno-unused-function"]  # Cython writes a converter for each nested struct
FLAGS += ["-O1", "-g1", "-fno-omit-frame-pointer", *SANITIZERS] if CHECKED else ["-O3", "-g0"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": CHECKED,
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": False,  # the GIL guards the idle threads and the spare buffers
}


def translated_modules() -> list[Extension]:
    modules = [
        Extension(".".join(path.relative_to(SOURCE).with_suffix("").parts), [str(path)])
        for path in sorted(SOURCE.rglob("*.pyx"))
    ]
    modules.append(Extension(SHARED_UTILITY, ["_cyutility.c"]))
    if CHECKED:
        runpy.run_path(".ci/address_bounds.py")
    return cythonize(
        modules,
        build_dir=str(BUILD / "cython"),
        include_path=[str(SOURCE)],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_UTILITY,
        nthreads=0 if CHECKED else os.cpu_count(),  # a worker process might not inherit that change
        quiet=True,
    )


def variants(module: Extension) -> list[Extension]:
    """hmmcore.filter becomes hmmcore._avx2.filter and so on; base/isa.py puts one such folder on the import path."""
    translated = Path(module.sources[0])
    common = {
        "include_dirs": [str(HEADER.parent)],
        "depends": [str(HEADER), str(translated), "setup.py"],
        "define_macros": MACROS,
        "py_limited_api": ABI3,
    }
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


def remove_shadow(module: Path) -> None:
    """Python would load a leftover build for its own version in preference to an abi3 one."""
    shadow = module.with_name(module.name.partition(".")[0] + sysconfig.get_config_var("EXT_SUFFIX"))
    if shadow != module:
        shadow.unlink(missing_ok=True)


def find_clang_cl(cl: str) -> str:
    """On the path, else where Visual Studio puts it beside `cl`, else where LLVM's installer does."""
    folders = [os.environ.get("PATH", "")]
    folders += [str(parent / "Llvm" / "x64" / "bin") for parent in Path(cl).parents]
    folders.append(os.path.expandvars(r"%ProgramFiles%\LLVM\bin"))
    found = shutil.which("clang-cl", path=os.pathsep.join(folders))
    if found is None:
        raise PlatformError(
            "hmmfast needs clang-cl on Windows, since MSVC has no vector extensions. Add 'C++ Clang tools for Windows' "
            "in the Visual Studio Installer, or install LLVM and put its bin folder on PATH."
        )
    return found


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()
        # A build in place keeps its symbols, for profilers.
        self.strip = sys.platform == "linux" and not (self.inplace or CHECKED)

    def build_extensions(self) -> None:
        if sys.maxsize < 2**32:
            raise PlatformError("hmmfast needs a 64-bit Python")
        if self.compiler.compiler_type == "msvc":
            # Visual Studio still supplies the headers, the libraries and the linker.
            if not self.compiler.initialized:
                self.compiler.initialize(self.plat_name)
            self.compiler.cc = find_clang_cl(self.compiler.cc)
            self.compiler.compile_options = [flag for flag in self.compiler.compile_options if flag != "/GL"]
        for module in self.extensions:
            module.extra_compile_args = [word for flag in module.extra_compile_args for word in self.spell(flag)]
            module.extra_link_args = ["-s"] if self.strip else SANITIZERS
            remove_shadow(Path(self.get_ext_fullpath(module.name)))
        if sys.platform == "linux" and len(INSTRUCTION_SETS) > 1:
            for name in INSTRUCTION_SETS:
                self.precompile_headers(name)
        super().build_extensions()

    def precompile_headers(self, instruction_set: str) -> None:
        """Parsing x86's intrinsics for every module would take a third of the build."""
        modules = [module for module in self.extensions if module.name.startswith(f"hmmcore._{instruction_set}.")]
        header = Path(self.build_temp, f"{instruction_set}.h")
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text("#define PY_SSIZE_T_CLEAN\n#include <Python.h>\n#include <immintrin.h>\n")
        flags = [f"-I{folder}" for folder in self.compiler.include_dirs]
        flags += [f"-D{name}={value}" for name, value in MACROS] + modules[0].extra_compile_args
        subprocess.run([*self.compiler.compiler_so, *flags, "-c", header, "-o", f"{header}.gch"], check=True)
        for module in modules:
            module.extra_compile_args += ["-include", str(header)]

    def spell(self, flag: str) -> list[str]:
        """One of GCC's flags, as this platform's compiler takes it."""
        if self.compiler.compiler_type == "msvc":
            return [f"/clang:{flag}"]
        if sys.platform == "darwin" and flag.startswith("-m"):
            return ["-Xarch_x86_64", flag]  # a universal build compiles for Arm in the same command
        return [flag]

    def copy_file(self, source: str, target: str, *args: object, **options: object) -> tuple[str, bool]:
        """An editable install copies into folders that hold no source, and so do not exist yet."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        remove_shadow(Path(target))
        return super().copy_file(source, target, *args, **options)


# Cython translates in worker processes, which may import this file.
if __name__ == "__main__":
    setup(
        ext_modules=[variant for module in translated_modules() for variant in variants(module)],
        cmdclass={"build_ext": BuildKernels},
        options={"build": {"build_base": str(BUILD)}, "bdist_wheel": {"py_limited_api": "cp311"} if ABI3 else {}},
    )
