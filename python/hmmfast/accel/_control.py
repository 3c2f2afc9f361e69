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
RECOGNISED = {"hmmlearn": ("0.3.2", "0.3.3"), "librosa": ("0.11", "1.0", "1.1")}

# Adapters load NumPy, so they wait for their hosts: a program may yet set BLAS's variables.
_ADAPTERS = {
    "hmmlearn._hmmc": ("_lattices", "patch"),
    "hmmlearn.stats": ("_hmmlearn", "patch_density"),
    "hmmlearn.base": ("_hmmlearn", "patch_base"),
    "hmmlearn._emissions": ("_hmmlearn", "patch_emissions"),
    "hmmlearn.hmm": ("_kmeans", "patch"),
    "hmmlearn.vhmm": ("_kmeans", "patch"),
    "librosa.sequence": ("_librosa", "patch"),
    "multiprocessing.process": ("_workers", "patch_multiprocessing"),
    "joblib.externals.loky.process_executor": ("_workers", "patch_loky"),
    "loky.process_executor": ("_workers", "patch_loky"),
}

_lock = threading.RLock()
_patches: Patches | None = None


def install() -> None:
    """Run hmmlearn and librosa on hmmcore, here and in worker processes. They may be imported before or after."""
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
            patches, _patches = _patches, None
            patches.undo.close()


def status() -> Status:
    """What is patched, and how often each fast path has run in this process since install(). It prints as a table."""
    with _lock:
        return Status(False, {}, {}) if _patches is None else _patches.status()


def is_installed() -> bool:
    return _patches is not None


def _patch(name: str, module: ModuleType) -> None:
    with _lock:
        package = name.partition(".")[0]
        if _patches is not None and (package not in RECOGNISED or _is_recognised(_patches, package)):
            adapter, function = _ADAPTERS[name]
            getattr(importlib.import_module(f"hmmfast.accel.{adapter}"), function)(_patches, module)


def _is_recognised(patches: Patches, package: str) -> bool:
    version, releases = str(getattr(sys.modules[package], "__version__", "unknown")), RECOGNISED[package]
    if any(re.fullmatch(rf"{re.escape(release)}(\.\d+)?(\.post\d+)?", version) for release in releases):
        return True
    if package not in patches.skipped:
        patches.skipped[package] = (
            f"hmmfast.accel leaves {package} {version} alone: it recognises only {', '.join(releases)}"
        )
        warnings.warn(patches.skipped[package], RuntimeWarning, stacklevel=4)
    return False
