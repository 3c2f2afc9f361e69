"""Run an unchanged program with the backend installed."""

import atexit
import builtins
import importlib.util
import io
import os
import pkgutil
import runpy
import sys
from types import ModuleType

from hmmfast.accel import install, status

USAGE = """usage: python -m hmmfast.accel [--report] (script.py | -m module | -c code) [arguments ...]

Run a program with hmmlearn and librosa on hmmfast's kernels.

  --report  at exit, print what was patched and how often each fast path ran"""


def main(arguments: list[str]) -> int:
    # Not argparse: everything after the program's name is the program's, "--" included.
    reports = arguments[:1] == ["--report"]
    target, *rest = arguments[reports:] or [""]
    if target in ("-h", "--help"):
        print(USAGE)
        return 0
    flag = target[:2] if target.startswith(("-m", "-c")) else ""
    if flag:
        target, *rest = [target[2:], *rest] if target[2:] else rest or [""]
    if not target or target.startswith("-"):
        return refuse(f"unknown option {target}" if target else "name a script, a module after -m, or code after -c")
    if flag == "-m" and importlib.util.find_spec(target.partition(".")[0] or target) is None:
        return refuse(f"there is no module named {target!r}")
    if not flag and not os.path.exists(target):
        return refuse(f"there is no file {target!r}")

    install()
    if reports:
        atexit.register(lambda: print(status(), file=sys.stderr))
    sys.argv[:] = [flag or target, *rest]
    run(flag, target)
    return 0


def run(flag: str, target: str) -> None:
    """As the interpreter does. runpy's public calls would take `__main__` away from threads and exit handlers."""
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    run_as_main = vars(runpy)["_run_module_as_main"]
    if flag == "-m":
        run_as_main(target)
    elif flag == "-c":
        put_first_on_path("")
        exec(compile(target, "<string>", "exec"), vars(program))
    elif pkgutil.get_importer(path := os.path.abspath(target)) is not None:  # a folder or a zip file
        sys.path[: not sys.flags.safe_path] = [path]
        run_as_main("__main__", alter_argv=False)
    else:
        put_first_on_path(os.path.dirname(os.path.realpath(path)))
        program.__file__ = path
        with open(path, "rb") as file:
            content = file.read()
        exec(pkgutil.read_code(io.BytesIO(content)) or compile(content, path, "exec"), vars(program))


def put_first_on_path(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def refuse(reason: str) -> int:
    print(f"{USAGE.splitlines()[0]}\nhmmfast.accel: {reason}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
