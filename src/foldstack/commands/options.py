"""Options that several commands, and the model scripts, share. Standard library only."""

import argparse
import sys
from typing import Any


def add_competition_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the competition is (saved in competition.toml)")
    group.add_argument("--metric", metavar="M", help="auc, logloss, accuracy, f1, qwk, map@3, rmse, rmsle, mae, ...")
    group.add_argument("--id", metavar="COLUMN", help="the column that names each row")
    group.add_argument("--target", metavar="COLUMN", nargs="+", help="the column or columns to predict")
    group.add_argument("--weight", metavar="COLUMN", help="row weights: a column, or module:function")
    group.add_argument("--group", metavar="COLUMN", help="rows that share its value stay in one fold")
    group.add_argument("--time", metavar="COLUMN", help="each fold learns only from earlier rows")
    group.add_argument(
        "--folds", metavar="N", type=_count_or_file, help="a count (default: 5, or 10 on small data), or your fold file"
    )
    group.add_argument("--seed", metavar="N", type=int, help="for the folds and the models (default: 0)")


def add_compute_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where this run computes")
    group.add_argument("--jobs", metavar="N", type=int, help="cores to use (default: all)")
    group.add_argument("--device", choices=("cpu", "cuda"), help="cuda moves the models that can to the GPU")
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://host:8786")


def given(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if value is not None and name != "act"}


def script_options() -> dict[str, Any]:
    """From the command line of `python src/02_lgbm.py`, unless the script reads that itself."""
    from foldstack.core.scripts import reads_command_line, runs_alone  # not needed for --help
    from foldstack.core.user_code import main_script_path

    path = main_script_path()
    if path is None or not runs_alone() or reads_command_line(path.read_bytes()):
        return {}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add_competition_options(parser)
    add_compute_options(parser)
    return given(parser.parse_args())


def _count_or_file(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdecimal() else text
