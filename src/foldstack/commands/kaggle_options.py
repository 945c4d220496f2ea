"""The verbs and options of `foldstack kaggle`. Standard library only."""

import argparse
import re
from collections.abc import Callable


def add_kaggle_verbs(verb: Callable[[str, str], argparse.ArgumentParser]) -> None:
    download = verb("download", "fetch the competition's files into input/")
    export = verb("export", "write a private kernel that runs offline; uploads nothing")
    push = verb("push", "upload an exported kernel, with its models if it has any, and start it")
    submit = verb("submit", "submit submission.csv or a pushed kernel, with the CV score in the message")
    scores = verb("scores", "put each leaderboard score beside its CV score")

    source = submit.add_mutually_exclusive_group(required=True)
    slug_help = "the competition's name, as in its address"
    for parser in (download, export, source, scores):
        parser.add_argument("--competition", required=parser is not source, type=_slug, metavar="SLUG", help=slug_help)

    export.add_argument("--owner", required=True, type=_slug, metavar="NAME", help="your Kaggle user name")
    name_help = "how its kernel's and dataset's names on Kaggle begin (default: the competition's)"
    export.add_argument("--name", type=_slug, metavar="STEM", help=name_help)
    export.add_argument("--out", metavar="FOLDER", help="where to write it (default: kernel/, beside input/)")
    export.add_argument("--inference", action="store_true", help="predict with the saved models instead of training")
    export.add_argument("--budget", type=_seconds, metavar="S", help="seconds to train on Kaggle (default: no limit)")
    export.add_argument("--models", nargs="+", metavar="NAME", help="train only these")
    export.add_argument("--device", choices=["cpu", "cuda"], help="cuda asks Kaggle for a GPU")
    datasets_help = "Kaggle datasets whose files join input/, such as extra data"
    export.add_argument("--datasets", nargs="+", type=_dataset, metavar="OWNER/SLUG", help=datasets_help)

    push.add_argument("kernel", nargs="?", metavar="FOLDER", help="the export (default: kernel/, beside input/)")
    source.add_argument("--kernel", metavar="FOLDER", help="for a code competition: the export that was pushed")
    submit.add_argument("--name", metavar="N", help="an earlier submission, by its name or id")
    submit.add_argument("--message", metavar="TEXT", help="your own words, put before the CV score")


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
