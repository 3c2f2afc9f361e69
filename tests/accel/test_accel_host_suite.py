"""hmmlearn's own tests pass on the backend wherever they pass without it."""

import re
from xml.etree import ElementTree

from accel_support import python

# --report names only the functions that took the longest.
WITH_STATUS = """
import sys, pytest, hmmfast.accel
code = pytest.main()
print(hmmfast.accel.status(), file=sys.stderr)
sys.exit(code)
"""


def outcomes(folder, launcher, *selection):
    """Whether each test that ran passed, and the standard error."""
    options = ["-q", "-p", "no:cacheprovider", "--junitxml=report.xml", "--pyargs", "hmmlearn", *selection]
    finished = python(*launcher, *options, cwd=folder, HMMLEARN_SEED="0", OMP_NUM_THREADS="1")
    assert finished.returncode in (0, 1), finished.stdout + finished.stderr
    passed = {
        (case.get("classname"), case.get("name")): all(case.find(tag) is None for tag in ("failure", "error"))
        for case in ElementTree.parse(folder / "report.xml").iter("testcase")
    }
    return passed, finished.stderr


def test_the_hosts_suite(tmp_path):
    passed, report = outcomes(tmp_path, ["-m", "hmmfast.accel", "-c", WITH_STATUS])
    assert len(passed) > 300
    if failed := [test for test in passed if not passed[test]]:
        # The tests share the global random state, so only the whole suite gives them the same data again.
        passed_alone, _ = outcomes(tmp_path, ["-m", "pytest"])
        assert [test for test in failed if passed_alone[test]] == []
    usage = {name: (int(fast), int(left)) for fast, left, name in re.findall(r"(\d+) +(\d+) .*[. ](\w+)\n", report)}
    for name in ("_do_estep", "_score_log", "_score_scaling", "decode", "KMeans"):
        fast, deferred = usage[name]
        assert fast > 3 * deferred, report
