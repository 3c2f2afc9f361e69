"""install(), uninstall(), the command, and the processes that they reach."""

import multiprocessing
import os
import pickle
import re
import sys

import cloudpickle
import hmmlearn
import pytest
from accel_support import KINDS, installed, make_data, make_model, python
from hmmlearn import base, hmm

from hmmfast import accel


def snapshot():
    modules = [module for name, module in sys.modules.items() if name.startswith("hmmlearn")]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    members = {(owner, name): id(value) for owner in modules + classes for name, value in vars(owner).items()}
    config = dict(multiprocessing.current_process()._config)
    return members, base._AbstractHMM.decode.__code__, list(sys.meta_path), config


def test_install_is_idempotent_and_uninstall_restores_everything():
    X, before = make_data("poisson"), snapshot()
    with installed():
        during = snapshot()
        accel.install()
        assert snapshot() == during != before
    accel.uninstall()
    assert snapshot() == before
    assert accel.status() == (False, {}, {}) and "not installed" in str(accel.status())
    with installed():
        kept = make_model("poisson").fit(X)._do_estep
        assert "       3        0  hmmlearn.base._AbstractHMM._do_estep" in str(accel.status())
    assert kept(X, None)[0]["nobs"] == 1


@pytest.mark.parametrize("version", ["0.3.0", "0.3.30", "0.3.4.dev1", "0.3.4.dev1+g1a2b3c4", "0.4.0", "0+unknown"])
def test_an_unknown_version_is_left_alone(version, monkeypatch):
    monkeypatch.setattr(hmmlearn, "__version__", version)
    before = snapshot()[:2]
    with pytest.warns(RuntimeWarning, match="leaves hmmlearn .* alone") as caught, installed():
        assert snapshot()[:2] == before and version in accel.status().skipped["hmmlearn"]
    assert len(caught) == 1


@pytest.mark.parametrize("version", ["0.3.3.post1+g1a2b3c4", "0.3.3.post12+g1a2b3c4.d20250101", "0.3.2+local"])
def test_a_host_built_from_git_is_recognised(version, monkeypatch):
    monkeypatch.setattr(hmmlearn, "__version__", version)
    with installed():
        make_model("poisson").fit(make_data("poisson"))
        assert accel.status().patched["hmmlearn.base._AbstractHMM._do_estep"].fast == 3


def test_no_pickle_mentions_the_backend():
    with installed():
        models = [make_model(kind).fit(make_data(kind)) for kind in KINDS]
        local = type("Local", (hmm.CategoricalHMM,), {"_kept": hmm.CategoricalHMM._do_estep})(2)
        assert b"hmmfast" not in pickle.dumps(models) + cloudpickle.dumps(local)


PROGRAM = """
import os, sys
assert "numpy" not in sys.modules or __name__ != "__main__"
import multiprocessing, subprocess
from hmmfast import accel

def n_fast():
    import numpy as np
    from hmmlearn import hmm
    hmm.PoissonHMM(2, n_iter=1).fit(np.arange(20)[:, None])
    return sum(usage.fast for name, usage in accel.status().patched.items() if name.endswith("_do_estep"))

def is_installed():
    return accel.status().installed

def check():
    assert is_installed()

def in_pool(function):
    return joblib.Parallel(2)(joblib.delayed(function)() for _ in range(4))

if __name__ == "__main__":
    import sibling, joblib
    assert sys.argv[1:] == ["--", "-m", "x"] and n_fast() == 1
    for method in set(multiprocessing.get_all_start_methods()) - {"fork"}:
        process = multiprocessing.get_context(method).Process(target=check)
        process.start()
        process.join()
        assert process.exitcode == 0, method
    other = "import sys; assert 'hmmfast' not in sys.modules"
    subprocess.run([sys.executable, "-c", other], check=True)
    assert all(in_pool(is_installed))
    pool = joblib.externals.loky.get_reusable_executor(reuse=True)
    accel.uninstall()
    assert not any(in_pool(is_installed))
    accel.install()
    assert pool.submit(n_fast).result() == 1 and joblib.externals.loky.get_reusable_executor(reuse=True) is pool
    n_fast()
    sys.exit(7)
"""


def test_a_script_runs_accelerated_with_its_workers(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sibling.py").touch()
    finished = python("-m", "hmmfast.accel", "--report", tmp_path / "program.py", "--", "-m", "x")
    assert finished.returncode == 7, finished.stderr
    assert re.search(r"hmmlearn.base._AbstractHMM._do_estep: 1 call\(s\), \d+\.\d+ s", finished.stderr)
    assert len(finished.stderr.splitlines()) <= 7


@pytest.mark.parametrize(
    ("code", "message"),
    [("pass", "librosa and torchcrf was imported"), ("import hmmlearn.hmm", "no call of hmmlearn was sped up")],
)
def test_the_report_says_when_nothing_was_sped_up(code, message):
    (line,) = python("-m", "hmmfast.accel", "--report", "-c", code).stderr.splitlines()
    assert message in line


def test_a_console_script_is_found_on_the_path(tmp_path, monkeypatch):
    scripts = {
        "peaks": f"#!{sys.executable}\nimport sys, hmmfast.accel\nprint(sys.argv[1:], hmmfast.accel.status()[0])\n",
        "wrapper": "#!/bin/sh\necho started\n",
    }
    (tmp_path / "bin").mkdir()
    for name, text in scripts.items():
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "peaks").mkdir()  # the results of an earlier run
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert python("-m", "hmmfast.accel", "peaks", "call", "-x").stdout == "['call', '-x'] True\n"
    refused = python("-m", "hmmfast.accel", "wrapper")
    assert refused.returncode == 2 and "is not a Python program" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--help"], 0, "--report"),
        ([], 2, "name a script"),
        (["-m"], 2, "name a script"),
        (["--fast"], 2, "unknown option --fast"),
        (["absent.py"], 2, "no file 'absent.py'"),
        (["-m", "absent.module"], 2, "no module named 'absent.module'"),
        (["-mcalendar", "2001", "2"], 0, "February 2001"),
    ],
)
def test_the_command_line(arguments, code, message):
    finished = python("-m", "hmmfast.accel", *arguments)
    assert finished.returncode == code and message in finished.stdout + finished.stderr


LINGERING = """
import atexit, pickle, sys
class Result: pass
atexit.register(lambda file=globals().get("__file__"): print(sys.argv, sys.path[0], file, pickle.dumps(Result())))
"""


@pytest.mark.parametrize("program", [["app/__main__.py"], ["app"], ["-m", "app"], ["-c", LINGERING]])
def test_a_program_sees_what_it_would_under_python_alone_until_it_exits(program, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(LINGERING)
    monkeypatch.chdir(tmp_path)
    plain, accelerated = python(*program, "x"), python("-m", "hmmfast.accel", *program, "x")
    assert "Result" in plain.stdout and (accelerated.stdout, accelerated.stderr) == (plain.stdout, "")
