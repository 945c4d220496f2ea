#!/usr/bin/env bash
# Run the exported kernel as Kaggle would: its Python and package versions, no foldstack, no MLflow, no network.
#
#   benchmarks/kaggle_runtime.sh DATA METRIC [MODEL ...]
#
# DATA holds the competition's files. Needs Linux, .venv, and Python 3.12 (as python3.12, or in $KAGGLE_PYTHON).
# Set $KAGGLE_VENV to keep the environment between runs, and $LOCAL_PYTHON to train with another Python than .venv's.
set -euo pipefail

data=$(realpath "$1") metric=$2
shift 2
root=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
here=${LOCAL_PYTHON:-$root/.venv/bin/python}
there=${KAGGLE_VENV:-$work/venv}/bin/python
export FOLDSTACK_MLFLOW=0

if [ ! -x "$there" ]; then
    "${KAGGLE_PYTHON:-python3.12}" -m venv "${there%/bin/python}"
    "$there" -m pip install -qq -r "$root/requirements-kaggle.txt"
    "$there" -m pip uninstall -qq -y tomlkit
fi
"$there" -I -c '
import sys
from importlib import metadata, util
assert not any(map(util.find_spec, ["foldstack", "mlflow", "tomlkit"]))
names = "pandas scikit-learn numpy pyarrow lightgbm catboost optuna".split()
print(f"Python {sys.version.split()[0]}", *(f"{name} {metadata.version(name)}" for name in names), sep=", ")'

# train FOLDER [MODEL ...]: a run with the pinned versions.
train() {
    mkdir "$work/$1"
    ln -s "$data" "$work/$1/input"
    echo "metric = \"$metric\"" >"$work/$1/competition.toml"
    PYTHONPATH=$root/src "$here" -m foldstack run --dir "$work/$1" ${2:+--models "${@:2}"}
}

# kernel NAME FOLDER [export options]: export from FOLDER, then run it in $work/NAME with no network.
kernel() {
    local kaggle=$work/$1
    PYTHONPATH=$root/src "$here" -m foldstack kaggle export --dir "$work/$2" --competition cup --owner me \
        --out "$kaggle/export" "${@:3}"
    mkdir -p "$kaggle/input/competitions" "$kaggle/working"
    ln -s "$data" "$kaggle/input/competitions/cup"
    ln -s "$kaggle/export/models" "$kaggle/input/cup-models"
    (cd "$kaggle/working" && env -i PATH=/usr/bin:/bin HOME="$kaggle" FOLDSTACK_KAGGLE_ROOT="$kaggle" \
        unshare --net --map-root-user "$there" "$kaggle/export/kernel.py")
}

echo "== Local run"
train local "$@"
echo "== Training kernel"
kernel training local ${1:+--models "$@"}
echo "== Local run of the models that are saved as data"
train portable lgbm xgb catboost linear mlp
echo "== Inference kernel"
kernel inference portable --inference

"$here" - "$work" <<'PYTHON'
import json
import sys
from pathlib import Path

import pandas as pd

work = Path(sys.argv[1])
local, kernel = (json.loads((work / name / "submission.json").read_text()) for name in ("local/submissions", "training/working"))
scores = {"local": local["model_scores"] | {"stack": local["cv_score"]}, "kernel": kernel["model_scores"] | {"stack": kernel["cv_score"]}}
print("== CV scores", pd.DataFrame(scores).round(5), sep="\n")
noise = pd.Series(local["fold_scores"]).sem()
print(f"The stacks differ by {abs(local['cv_score'] - kernel['cv_score']):.5f}; the standard error over folds is {noise:.5f}.")
assert local["models"] == kernel["models"], "a model is missing on one side"
assert abs(local["cv_score"] - kernel["cv_score"]) <= noise

here, there = (pd.read_csv(work / name / "submission.csv", index_col=0).sort_index() for name in ("portable/submissions", "inference/working"))
pd.testing.assert_frame_equal(here, there, atol=1e-5)
difference = (here.select_dtypes("number") - there.select_dtypes("number")).abs().to_numpy().max(initial=0)
print(f"The inference kernel reproduces the submission, with a largest difference of {difference:.2g}.")
PYTHON
