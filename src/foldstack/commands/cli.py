"""The command line. A verb's module is imported only when that verb runs."""

import argparse
import gc
import os
import sys
import time
from functools import partial
from importlib import import_module

from foldstack import __version__
from foldstack.commands import kaggle
from foldstack.commands.options import add_competition_options, add_compute_options, given
from foldstack.core.errors import exit_on_mistake

STARTED = time.monotonic()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="foldstack",
        description="Base models over shared folds, and a stack over their saved predictions.",
        epilog="Put train, test and the sample submission in input/, then: foldstack run --metric auc --budget 60",
    )
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(metavar="VERB", required=True)

    def verb(name: str, purpose: str, module: str | None = None, in_folder: bool = True) -> argparse.ArgumentParser:
        sub = verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        sub.set_defaults(act=partial(_call, module or name))
        if in_folder:
            sub.add_argument("--dir", dest="folder", metavar="D", help="the competition's folder (the current one)")
        return sub

    run = verb("run", "make the folds, train what is new or changed, stack and write the submission")
    run.set_defaults(started=STARTED)
    run.add_argument("--budget", metavar="S", type=float, help="seconds for the whole command (no limit)")
    run.add_argument("--models", metavar="NAME", nargs="+", help="train only these; the stack still reads all")
    run.add_argument("--repeat", action="store_true", help="train exactly what runs with a budget chose before")
    add_competition_options(run)
    add_compute_options(run)

    add_competition_options(verb("stack", "stack the saved predictions and write the submission", "restack"))

    status = verb("status", "list the models and the submissions")
    status.add_argument("--json", dest="as_json", action="store_true", help="for programs to read")

    predict = verb("predict", "apply the kept models and the stack to new rows")
    predict.add_argument("file", metavar="FILE", help="a table with the test file's columns")
    predict.add_argument("--out", metavar="OUT", required=True, help="the CSV file to write")
    add_compute_options(predict)

    tune = verb("tune", "search one model's parameters, and write the best as a new script")
    tune.set_defaults(started=STARTED)
    tune.add_argument("name", metavar="NAME", help="the script's name without its number, such as lgbm")
    tune.add_argument("--budget", metavar="S", type=float, help="seconds for the whole command")
    tune.add_argument("--trials", metavar="N", type=int, help="finished trials to reach (30 without a budget)")
    add_competition_options(tune)
    add_compute_options(tune)

    verb("report", "rebuild submissions/report.html")
    ui = verb("ui", "open the runs in MLflow, on this machine only")
    ui.add_argument("--port", metavar="N", type=int, help="5000 by default")
    verb("init", "lay out a new competition folder", in_folder=False).add_argument("directory", metavar="DIR")
    kaggle.add_arguments(verbs.add_parser("kaggle", help="download, export a kernel, push, submit, fetch scores"))
    return parser


def _call(module: str, args: argparse.Namespace) -> object:
    gc.disable()  # imports make no garbage, and scanning for it is a fifth of their time
    act = getattr(import_module(f"foldstack.commands.{module}"), module)
    gc.freeze()
    gc.enable()
    return act(**given(args))


def main() -> None:
    args = build_parser().parse_args()
    try:
        with exit_on_mistake():
            status = args.act(args)
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os._exit(1)
    sys.exit(status if isinstance(status, int) else 0)
