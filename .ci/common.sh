# shellcheck shell=bash
# Sourced by each check: a folder to work in, a verdict at the end, and the steps that the checks share.
set -euo pipefail
cd "$(dirname "$0")/.."

CHECK=$(basename "$0")
ROOT=$PWD
KEPT=${HMMFAST_CHECKS_DIR:-$ROOT/build/checks}  # tools and interpreters, reused from run to run
WORK=$KEPT/$CHECK
rm -rf "$WORK"
mkdir -p "$WORK"

verdict() {
  if [ "$1" = 0 ]; then echo "$CHECK: PASSED in $SECONDS s"; else echo "$CHECK: FAILED; its files are in $WORK"; fi
}
trap 'verdict $?' EXIT

unset PYTHONPATH HMMFAST_ISA HMMFAST_CHECKED
export PIP_DISABLE_PIP_VERSION_CHECK=1 OPENBLAS_NUM_THREADS=1 CCACHE_NOHASHDIR=1

# cached COMPILER: the command that runs it, through ccache if there is one.
cached() {
  if command -v ccache >/dev/null; then echo "ccache $1"; else echo "$1"; fi
}

# quietly COMMAND...: show its output only if it fails.
quietly() {
  "$@" >"$WORK/last.log" 2>&1 || { tail -n 40 "$WORK/last.log"; return 1; }
}

# pip_install FOLDER REQUIREMENT...: into a virtual environment, which $PYTHON makes if it does not exist.
# The pip is that Python's own, since an older one may not run on it.
pip_install() {
  [ -d "$1" ] || "${PYTHON:-python3}" -m venv --without-pip "$1"
  quietly "${PYTHON:-python3}" -m pip --python "$1/bin/python" install --no-compile "${@:2}"
}

# conda_install NAME ARGUMENT...: from conda-forge into $KEPT/NAME, once.
conda_install() {
  [ -d "$KEPT/$1/bin" ] || quietly micromamba create -y -p "$KEPT/$1" -c conda-forge "${@:2}"
}

# build_wheel COMPILER: make the sdist, and from it the wheel, whose path is left in $WHEEL.
build_wheel() {
  pip_install "$KEPT/tools" build
  rm -rf "$WORK/dist"
  CC=$(cached "$1") quietly "$KEPT/tools/bin/python" -m build --outdir "$WORK/dist"
  # shellcheck disable=SC2034
  WHEEL=$(echo "$WORK"/dist/*.whl)
}
