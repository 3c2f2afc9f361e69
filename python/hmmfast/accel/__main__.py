"""Run an unchanged program with the backend installed."""

import atexit
import builtins
import importlib.util
import io
import os
import pkgutil
import runpy
import shutil
import sys
import zipfile
from types import ModuleType

from hmmfast.accel._control import install, report

USAGE = """usage: python -m hmmfast.accel [--report] (script.py | command | -m module | -c code) [arguments ...]

Run a program with hmmlearn, librosa and pytorch-crf on hmmfast's kernels. A command is a Python program on the PATH.

  --report  at exit, say what was sped up and for how long it ran"""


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
    if not flag and not is_program(target):
        command = shutil.which(target)
        if command is None:
            return refuse(f"there is no file {target!r}, and no such command on the PATH")
        if not is_written_in_python(command):
            return refuse(f"{command} is not a Python program: name the script that it starts, or its module after -m")
        target = command

    install()
    if reports:
        atexit.register(lambda: print(report(), file=sys.stderr))
    sys.argv[:] = [flag or target, *rest]
    run(flag, target)
    return 0


def is_program(path: str) -> bool:
    """Whether Python could run it. A folder of results often has the name of the command that wrote it."""
    if os.path.isdir(path):
        return any(os.path.exists(os.path.join(path, name)) for name in ("__main__.py", "__main__.pyc"))
    return os.path.exists(path)


def is_written_in_python(command: str) -> bool:
    """A console script names its interpreter in its first two lines. On Windows it is a launcher with a zip file."""
    with open(command, "rb") as file:
        opening = b"".join(file.read(4096).splitlines()[:2])
    return (opening.startswith(b"#!") and b"python" in opening.lower()) or zipfile.is_zipfile(command)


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
