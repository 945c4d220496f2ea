"""The command line. A verb's module is imported only when that verb runs."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

from foldstack import __version__
from foldstack.commands.kaggle_options import add_kaggle_verbs
from foldstack.commands.options import add_competition_options, add_compute_options, given
from foldstack.core.console import print_as_json
from foldstack.core.errors import exit_on_mistake
from foldstack.core.imports import import_without_gc

STARTED = time.monotonic()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="foldstack",
        description="Base models over shared folds, and a stack over their saved predictions.",
        epilog="To start, put train, test and the sample submission in input/, then:\n"
        "  foldstack run --metric auc --budget 60",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    verb = _verbs_of(parser)

    run = verb("run", "make the folds, train what is new or changed, stack and write the submission")
    run.set_defaults(started=STARTED)
    run.add_argument("--budget", metavar="S", type=float, help="seconds for the whole command (default: no limit)")
    run.add_argument("--models", metavar="NAME", nargs="+", help="train only these; the stack still reads all")
    run.add_argument("--repeat", action="store_true", help="train exactly what runs with a budget chose before")
    add_competition_options(run)
    add_compute_options(run)

    stack = verb("stack", "stack the saved predictions and write the submission", function="stack_command")
    stack.add_argument("--name", metavar="N", help="keep it under this name, to compare, submit or restore later")
    stack.add_argument("--models", metavar="NAME", nargs="+", help="stack only these results")
    add_competition_options(stack)

    restore = verb("restore", "go back to the scripts, settings and results of an earlier submission")
    restore.add_argument("name", metavar="N", help="its name or id; what is there now is kept first")

    status = verb("status", "list the models and the submissions", function="status_command")
    status.add_argument("--json", dest="as_json", action="store_true", help="for programs to read")

    compare = verb("compare", "say whether B is better than A, beyond the noise")
    compare.add_argument("a", metavar="A", help="a result or a submission; NAME~1 is the one before NAME")
    compare.add_argument("b", metavar="B", nargs="?", help="likewise (default: compare A with the one before it)")
    compare.add_argument("--seeds", metavar="N", type=int, help="train both N more times, with other seeds")
    compare.add_argument("--repeats", metavar="N", type=int, help="the same, and on reshuffled folds")
    importance = verb("importance", "rank a model's columns, and name those to drop")
    importance.add_argument("name", metavar="NAME", help="a current result, such as lgbm")
    for each in (compare, importance):
        each.add_argument("--json", dest="prints_result", action="store_true", help="for programs to read")
        add_compute_options(each)

    predict = verb("predict", "apply the saved models and the stack to new rows")
    predict.add_argument("file", metavar="FILE", help="a table with the test file's columns")
    predict.add_argument("--out", metavar="OUT", required=True, help="the CSV file to write")
    add_compute_options(predict)

    tune = verb("tune", "search one model's parameters, and write the best as a new script")
    tune.set_defaults(started=STARTED)
    tune.add_argument("name", metavar="NAME", help="the script's name without its number, such as lgbm")
    tune.add_argument("--budget", metavar="S", type=float, help="seconds for the whole command (default: no limit)")
    tune.add_argument("--trials", metavar="N", type=int, help="trials to reach in all (default: 30 without a budget)")
    add_competition_options(tune)
    add_compute_options(tune)

    verb("report", "rebuild submissions/report.html")
    ui = verb("ui", "open the runs in MLflow, on this machine only")
    ui.add_argument("--port", metavar="N", type=int, help="where to serve (default: 5000)")
    init = verb("init", "lay out a new competition folder", in_folder=False)
    init.add_argument("folder", metavar="DIR", help="new or existing; no file in it is overwritten")
    kaggle = verb("kaggle", "download, export a kernel, push, submit, fetch scores", in_folder=False)
    add_kaggle_verbs(partial(_verbs_of(kaggle, dest="verb"), module="kaggle"))
    return parser


def _verbs_of(parser: argparse.ArgumentParser, dest: str = argparse.SUPPRESS) -> Callable[..., argparse.ArgumentParser]:
    """A function that adds a verb. Given none, the parser lists them."""
    verbs = parser.add_subparsers(title="verbs", metavar="VERB", dest=dest)
    parser.set_defaults(act=lambda _: parser.exit(2, parser.format_help()))

    def verb(
        name: str, purpose: str, module: str | None = None, function: str | None = None, in_folder: bool = True
    ) -> argparse.ArgumentParser:
        sub = verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        sub.set_defaults(act=partial(_call, module or name, function or module or name))
        if in_folder:
            sub.add_argument("--dir", dest="folder", metavar="D", help="the competition's folder (default: this one)")
        return sub

    return verb


def _call(module: str, function: str, args: argparse.Namespace) -> object:
    if module in ("run", "tune", "predict") and not args.scheduler:
        import_module("foldstack.parallel.fork_server").start_workers_early()
    act = getattr(import_without_gc(f"foldstack.commands.{module}"), function)
    arguments = given(args)
    if arguments.pop("prints_result", False):
        print_as_json(partial(act, **arguments))
        return None
    return act(**arguments)


def main() -> None:
    args = build_parser().parse_args()
    try:
        with exit_on_mistake():
            status = args.act(args)
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os._exit(1)
    sys.exit(status if isinstance(status, int) else 0)
