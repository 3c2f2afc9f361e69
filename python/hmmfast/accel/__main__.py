"""Run an unchanged program with the backend installed."""

import atexit
import importlib.util
import os
import runpy
import sys

from hmmfast.accel import install, status

USAGE = """usage: python -m hmmfast.accel [--report] (script.py | -m module) [arguments ...]

Run a program with hmmlearn and librosa on hmmfast's kernels.

  --report  at exit, print what was patched and how often each fast path ran"""


def main(arguments: list[str]) -> int:
    # Not argparse: everything after the program's name is the program's, "--" included.
    reports = arguments[:1] == ["--report"]
    target, *rest = arguments[reports:] or [""]
    if target in ("-h", "--help"):
        print(USAGE)
        return 0
    is_module = target.startswith("-m")
    if is_module:
        target, *rest = [target[2:], *rest] if target[2:] else rest or [""]
    if not target or target.startswith("-"):
        return refuse(f"unknown option {target}" if target else "name a script, or a module after -m")
    if is_module and importlib.util.find_spec(target.partition(".")[0] or target) is None:
        return refuse(f"there is no module named {target!r}")
    if not is_module and not os.path.exists(target):
        return refuse(f"there is no file {target!r}")

    install()
    if reports:
        atexit.register(lambda: print(status(), file=sys.stderr))
    sys.argv[:] = [target, *rest]
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(target))
        runpy.run_path(os.path.abspath(target), run_name="__main__")
    return 0


def refuse(reason: str) -> int:
    print(f"{USAGE.splitlines()[0]}\nhmmfast.accel: {reason}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
