"""The CPU time that Linux's control groups allow this process, which may be far less than the cores that it sees."""

import os
from collections.abc import Iterator


def _words(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path), errors="surrogateescape") as file:
            return file.read().split()
    except OSError:
        return []


def _folders(root: str) -> Iterator[str]:
    """Where a quota may be set: on the process's own group or on any above it.

    A container mounts its own group at the top, whatever path the process is told.
    """
    paths = {"/"}
    for membership in _words(root, "proc/self/cgroup"):
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers == "" or "cpu" in controllers.split(","):
            paths.add(path)
    for path in paths:
        names = [name for name in path.split("/") if name]
        for mount in ("", "cpu", "cpu,cpuacct"):  # version 2, then version 1's two usual names
            for depth in range(len(names) + 1):
                yield os.path.join(root, "sys/fs/cgroup", mount, *names[:depth])


def cpu_quota(root: str = "/") -> int | None:
    """The tightest quota in cores, rounded up, or None if there is none. `root` is that of the file system."""
    quotas = []
    for folder in set(_folders(root)):
        words = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        # No limit is "max" in version 2, and -1 in version 1.
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quota, period = map(int, words)
            quotas.append((quota + period - 1) // period)
    return min(quotas, default=None)
