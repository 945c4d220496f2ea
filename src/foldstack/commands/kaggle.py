"""`foldstack kaggle`: download, export, push, submit and scores."""

import argparse
import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.scripts import find_folder

Action = Callable[[argparse.Namespace], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(name: str, action: Action, summary: str) -> argparse.ArgumentParser:
        added = verbs.add_parser(name, help=summary, description=summary)
        added.add_argument("--dir", metavar="D", help="the competition's folder (default: the current one)")
        added.set_defaults(act=partial(_act, action))
        return added

    download = verb("download", _download, "fetch the competition's files into input/")
    export = verb("export", _export, "write a private kernel that runs offline; uploads nothing")
    push = verb("push", _push, "upload an exported kernel, with its models if it has any, and start it")
    submit = verb("submit", _submit, "submit submission.csv or a pushed kernel, with the CV score in the message")
    scores = verb("scores", _scores, "put each leaderboard score beside its CV score")

    source = submit.add_mutually_exclusive_group(required=True)
    for each in (download, export, source, scores):
        named = "the competition's name, as in its address"
        each.add_argument("--competition", required=each is not source, type=_slug, metavar="SLUG", help=named)

    export.add_argument("--owner", required=True, type=_slug, metavar="NAME", help="your Kaggle user name")
    export.add_argument("--out", default="kernel", metavar="FOLDER", help="where to write it (default: kernel)")
    export.add_argument("--inference", action="store_true", help="predict with the kept models instead of training")
    export.add_argument("--budget", type=_seconds, metavar="S", help="wall-clock seconds for training on Kaggle")
    export.add_argument("--models", nargs="+", default=[], metavar="NAME", help="train only these")
    export.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda asks Kaggle for a GPU")
    joined = "Kaggle datasets whose files join input/, such as extra data"
    export.add_argument("--datasets", nargs="+", default=[], type=_dataset, metavar="OWNER/SLUG", help=joined)

    push.add_argument("kernel", nargs="?", default="kernel", metavar="FOLDER", help="the export (default: kernel)")
    source.add_argument("--kernel", metavar="FOLDER", help="for a code competition: the export that was pushed")
    submit.add_argument("--message", default="", metavar="TEXT", help="your own words, put before the CV score")


def _slug(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Kaggle name. Give the one word from the address.")
    return text


def _dataset(text: str) -> str:
    if text.count("/") != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form OWNER/SLUG.")
    return "/".join(map(_slug, text.split("/")))


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", text) or float(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds.")
    return float(text)


def _act(action: Action, args: argparse.Namespace) -> None:
    from foldstack.kaggle.client import KaggleFailure

    try:
        action(args)
    except KaggleFailure as failure:
        sys.exit(f"error: {failure}")


def _download(args: argparse.Namespace) -> None:
    from foldstack.kaggle.download import download

    download(find_folder(args.dir), args.competition)


def _export(args: argparse.Namespace) -> None:
    from foldstack.competition.loading import load_competition
    from foldstack.competition.settings import read_settings
    from foldstack.core.errors import suggestion
    from foldstack.core.scripts import numbered_scripts
    from foldstack.kaggle.export import export
    from foldstack.kaggle.layout import Export
    from foldstack.kaggle.runtime import Job
    from foldstack.reading.inputs import has_inputs

    folder = find_folder(args.dir)
    options = [f"--budget={args.budget}"] if args.budget else []
    options += ["--device=cuda"] if args.device == "cuda" else []
    options += ["--models", *args.models] if args.models else []
    if args.inference and options:
        raise InputError("--inference trains nothing. Leave out --budget, --models and --device.")
    # Whatever would stop the run on Kaggle should stop the export, where it is quick to mend.
    scripts = numbered_scripts(folder)
    for name in args.models:
        if name not in scripts:
            raise InputError(f"No script in {folder.src} is called {name!r}.{suggestion(name, scripts)}")
    settings = read_settings(folder)
    if has_inputs(folder):
        load_competition(folder)
    elif settings.metric is None:
        say(f"{folder.settings} names no metric, so the kernel will stop unless the sample submission decides it.")
    for file in (settings.extra, settings.folds):
        if isinstance(file, str) and not args.datasets:
            say(f"A kernel carries no data. Unless {file} is the competition's own, attach it with --datasets.")

    out = Export(_path(args.out))
    export(folder, out, args.owner, Job(args.competition, tuple(options), tuple(args.datasets)), args.inference)
    say(f"To upload and run it: foldstack kaggle push {shlex.quote(args.out)}")


def _push(args: argparse.Namespace) -> None:
    from foldstack.kaggle.layout import Export
    from foldstack.kaggle.pushing import push

    push(Export(_path(args.kernel)))


def _submit(args: argparse.Namespace) -> None:
    from foldstack.kaggle.layout import Export
    from foldstack.kaggle.submitting import submit_file, submit_kernel

    if args.kernel:
        submit_kernel(Export(_path(args.kernel)), args.message)
    else:
        submit_file(find_folder(args.dir), args.competition, args.message)


def _scores(args: argparse.Namespace) -> None:
    from foldstack.commands.report import report
    from foldstack.kaggle.submitting import fetch_scores

    folder = find_folder(args.dir)
    if fetch_scores(folder, args.competition):
        report(folder)


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()
