"""Which modules are patched, in which versions, and when."""

import importlib
import re
import sys
import threading
import warnings
from types import ModuleType

from hmmfast.accel._imports import Watcher
from hmmfast.accel._patches import Patches, Status

# A host's private functions may change in any release, so each is listed once its source has been read and run.
RECOGNISED = {"hmmlearn": ("0.3.2", "0.3.3"), "librosa": ("0.11", "1.0", "1.1"), "torchcrf": ("0.7.2",)}

# Adapters load NumPy, so they wait for their hosts: a program may yet set BLAS's variables.
_ADAPTERS = {
    "hmmlearn._hmmc": ("_lattices", "patch"),
    "hmmlearn.stats": ("_hmmlearn", "patch_density"),
    "hmmlearn.base": ("_hmmlearn", "patch_base"),
    "hmmlearn._emissions": ("_hmmlearn", "patch_emissions"),
    "hmmlearn.hmm": ("_kmeans", "patch"),
    "hmmlearn.vhmm": ("_kmeans", "patch"),
    "librosa.sequence": ("_librosa", "patch"),
    "torchcrf": ("_torchcrf", "patch"),
    "multiprocessing.process": ("_workers", "patch_multiprocessing"),
    "joblib.externals.loky.process_executor": ("_workers", "patch_loky"),
    "loky.process_executor": ("_workers", "patch_loky"),
}

# A build from git adds to its last release, as in 0.3.3.post1+g1a2b3c4. But 0.3.3.dev1 comes before that release.
_AFTER_RELEASE = r"(\.\d+)?(\.post\d+(\.dev\d+)?)?(\+[\w.]+)?"
_MOST_REPORTED = 4

_lock = threading.RLock()
_patches: Patches | None = None


def install() -> None:
    """Run hmmlearn, librosa and pytorch-crf on hmmcore, here and in worker processes. They may be imported later."""
    global _patches
    with _lock:
        if _patches is not None:
            return
        _patches = Patches()
        try:
            loaded = {name: module for name in _ADAPTERS if (module := sys.modules.get(name)) is not None}
            watcher = Watcher(_ADAPTERS, _patch)
            _patches.undo.callback(watcher.stop)
            for name, module in loaded.items():
                _patch(name, module)
        except BaseException:
            uninstall()
            raise


def uninstall() -> None:
    """Put back everything that install() replaced."""
    global _patches
    with _lock:
        if _patches is not None:
            patches = _patches
            _patches = None
            patches.undo.close()


def status() -> Status:
    """What is patched, and how often each fast path has run in this process since install(). It prints as a table."""
    with _lock:
        return Status(False, {}, {}) if _patches is None else _patches.status()


def report() -> str:
    """A few lines on what was sped up in this process, and for how long it ran."""
    with _lock:
        if _patches is None:
            return "hmmfast.accel: the program uninstalled the backend"
        tallies, skipped = dict(_patches.tallies), dict(_patches.skipped)
    hosts = [name for name in RECOGNISED if name in sys.modules]
    if not hosts:
        return (
            "hmmfast.accel: none of hmmlearn, librosa and torchcrf was imported, so nothing was sped up in this process"
        )
    used = [(name, tally) for name, tally in tallies.items() if tally.fast]
    used.sort(key=lambda entry: entry[1].seconds, reverse=True)
    if used:
        lines = [f"hmmfast.accel: these calls of {' and '.join(hosts)} were sped up in this process"]
    else:
        lines = [f"hmmfast.accel: no call of {' or '.join(hosts)} was sped up in this process"]
    for name, tally in used[:_MOST_REPORTED]:
        lines.append(f"  {name}: {tally.fast:,} call(s), {tally.seconds:.4f} s")
    if rest := used[_MOST_REPORTED:]:
        lines.append(f"  {len(rest)} more function(s): {sum(tally.fast for _, tally in rest):,} call(s)")
    if n_deferred := sum(tally.deferred for tally in tallies.values()):
        lines.append(f"  {n_deferred:,} call(s) were left to the host's own code")
    return "\n".join([*lines, *skipped.values()])


def is_installed() -> bool:
    return _patches is not None


def _patch(name: str, module: ModuleType) -> None:
    with _lock:
        package = name.partition(".")[0]
        if _patches is not None and (package not in RECOGNISED or _is_recognised(_patches, package)):
            adapter, function = _ADAPTERS[name]
            getattr(importlib.import_module(f"hmmfast.accel.{adapter}"), function)(_patches, module)


def _is_recognised(patches: Patches, package: str) -> bool:
    version = str(getattr(sys.modules[package], "__version__", "unknown"))
    releases = RECOGNISED[package]
    if any(re.fullmatch(re.escape(release) + _AFTER_RELEASE, version) for release in releases):
        return True
    if package not in patches.skipped:
        patches.skipped[package] = (
            f"hmmfast.accel leaves {package} {version} alone: it recognises only {', '.join(releases)}"
        )
        warnings.warn(patches.skipped[package], RuntimeWarning, stacklevel=4)
    return False
