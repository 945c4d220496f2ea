#!/usr/bin/env bash
# ./run.sh [options]              set up .venv when needed, then `foldstack run [options]`
# ./run.sh test [pytest options]  the same with the test tools, then the tests
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd -P)
venv=$root/.venv
python=$venv/bin/python
notes=$venv/foldstack # what this script has installed, and where

fail() {
    echo "error: $*" >&2
    exit 1
}

case $OSTYPE in
msys* | cygwin*) fail "foldstack needs Linux or macOS. On Windows, use WSL: \`wsl --install\` sets it up." ;;
esac

new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

# Every pin in requirements.txt has a wheel for these. Under another Python, pip would compile for an hour or fail.
has_wheels() {
    "$1" -c '
import sys, sysconfig
is_usual = sys.implementation.name == "cpython" and sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED")
sys.exit(not (is_usual and (3, 11) <= sys.version_info[:2] <= (3, 14)))' 2>/dev/null
}

choose_python() {
    local candidate
    if [ -n "${PYTHON-}" ]; then
        new_enough "$PYTHON" || fail "PYTHON=$PYTHON is not Python 3.11 or newer. Name another, or leave it out."
        echo "$PYTHON"
        return
    fi
    for candidate in python3 python3.14 python3.13 python3.12 python3.11 python; do
        if has_wheels "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    fail "foldstack's packages need Python 3.11 to 3.14. Install one, or name it: PYTHON=/path/to/python ./run.sh"
}

make_venv() {
    local chosen
    chosen=$(choose_python) || exit
    "$chosen" -m venv --clear "$venv" ||
        fail "$chosen could not make .venv. On Debian and Ubuntu: sudo apt install python3-venv"
}

# Changes whenever installing the requirements file $1 is due again.
wanted() {
    echo "$root"
    cat "$root/$1" "$root/pyproject.toml" 2>/dev/null | cksum || true
}

install() (
    cd "$root"
    echo "Installing $1 into .venv. The first time takes a few minutes." >&2
    new_enough "$python" || make_venv
    "$python" -m pip --version >/dev/null 2>&1 || "$python" -m ensurepip >/dev/null 2>&1 || make_venv
    mkdir -p "$notes"

    # A stopped install leaves half-written packages, and a move leaves commands that point at the old
    # place. Writing over them mends both, and keeps whatever else was installed by hand.
    repair=
    if [ -e "$notes/place" ] && [ "$(cat "$notes/place")" != "$root" ]; then
        repair=--ignore-installed
        "$python" -m venv --without-pip "$venv"
    fi
    echo unfinished >"$notes/place"

    pip=("$python" -m pip install -qq --disable-pip-version-check --no-compile)
    if ! "${pip[@]}" $repair -r "$1"; then
        has_wheels "$python" || fail "$1 needs Python 3.11 to 3.14. Delete .venv, and run this again without PYTHON."
        fail "pip could not install $1; its reason is above."
    fi
    # A folder from `foldstack init` has no library of its own: its requirements.txt says where that is.
    if [ "$1" = requirements.txt ] && [ -d src/foldstack ]; then
        "${pip[@]}" $repair --no-deps -e . || fail "pip could not install foldstack; its reason is above."
    fi
    # On every core, where pip uses one. Some packages ship files that are not meant to compile.
    "$python" -W ignore -m compileall -qq -j 0 "$venv/lib" src >/dev/null 2>&1 || true
    echo "$root" >"$notes/place"

    if [ "$(uname)" = Darwin ] && ! "$python" -c 'import lightgbm, xgboost' 2>/dev/null; then
        fail "LightGBM and XGBoost need OpenMP on macOS. Run: brew install libomp"
    fi
    wanted "$1" >"$notes/$1"
)

ensure() {
    if [ ! -x "$python" ] || [ "$(cat "$notes/place" "$notes/$1" 2>/dev/null)" != "$(echo "$root" && wanted "$1")" ]; then
        install "$1"
    fi
}

if [ "${1-}" = test ]; then
    shift
    [ -d "$root/tests" ] || fail "this folder has no tests. Run them in a clone of foldstack."
    ensure requirements.txt
    ensure requirements-test.txt
    cd "$root"
    exec "$python" -m pytest "$@"
fi
ensure requirements.txt
exec "$python" -P -m foldstack run --dir "$root" "$@"
