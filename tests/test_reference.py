"""docs/reference.md lists everything that is public, and nothing that is gone."""

import argparse
import inspect
import re
from pathlib import Path

import pytest

import foldstack
import foldstack.models
import foldstack.stacking
from foldstack.commands.cli import build_parser
from foldstack.commands.options import add_competition_options, add_compute_options
from foldstack.competition.settings import KEYS
from foldstack.metrics.builtin import METRICS

ROOT = Path(__file__).parent.parent
REFERENCE = (ROOT / "docs/reference.md").read_text()
OPTION_GROUPS = {"Competition": add_competition_options, "Compute": add_compute_options}
SHARED_ARGUMENTS = {"folder", "jobs", "device", "scheduler"}  # described once, above the table


def section(heading):
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", REFERENCE, re.DOTALL | re.MULTILINE)[1]


def table(heading):
    """The first cell of each row, and the rest."""
    return dict(re.findall(r"^\| (.*?) \|(.*)$", section(heading), re.MULTILINE))


def listed(heading):
    """The names in the first column, each with its arguments."""
    names = re.findall(r"`(\w+)(?:\((.*?)\))?`", " ".join(table(heading)))
    return {name: set(re.findall(r"\w+", arguments)) for name, arguments in names}


def options_in(text):
    return set(re.findall(r"`(--[\w-]+)", text))


def options_of(parser):
    return {option for action in parser._actions for option in action.option_strings} - {"-h", "--help"}


def commands(parser, prefix=""):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, verb in action.choices.items():
                yield from list(commands(verb, f"{prefix}{name} ")) or [(prefix + name, verb)]


def test_every_command_with_its_options():
    rows, documented = table("Commands"), {}
    for first, rest in rows.items():
        if command := re.match(r"`([a-z ]+)", first):
            groups = [rows[f"{name} options"] for name in OPTION_GROUPS if name.lower() in rest.lower().split()]
            documented[command[1].strip()] = options_in(" ".join([rest, *groups]))
    assert documented == {name: options_of(verb) - {"--dir"} for name, verb in commands(build_parser())}
    assert options_of(build_parser()) <= set(re.findall(r"--\w+", section("Commands")))


def test_every_setting():
    assert set(listed("Settings")) == set(KEYS)


def test_every_environment_variable():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    read_by_the_library = re.findall(r"""(?:environ\.get\(|getenv\(|environ\[)"(\w+)"(?!\] =)""", source)
    read_by_run_sh = re.findall(r"\$\{([A-Z_]+):?-", (ROOT / "run.sh").read_text())
    assert set(listed("Environment variables")) == {*read_by_the_library, *read_by_run_sh} - {"PYTHONPATH"}


@pytest.mark.parametrize("package", [foldstack, foldstack.models, foldstack.stacking], ids=lambda each: each.__name__)
def test_every_public_name(package):
    assert set(listed(f"`{package.__name__}`")) == set(package.__all__)


def test_every_argument():
    documented = listed("`foldstack`") | {"train": set(listed("Arguments of `train`"))}
    for name, arguments in documented.items():
        if inspect.isfunction(function := getattr(foldstack, name)):
            assert arguments | SHARED_ARGUMENTS == set(inspect.signature(function).parameters) | SHARED_ARGUMENTS, name


@pytest.mark.parametrize("choices", [foldstack.View, foldstack.SplitKind, foldstack.stacking.Family])
def test_every_member(choices):
    [row] = re.findall(rf"^\|[^|]*`{choices.__name__}` \|.*`[A-Z_]+`.*$", REFERENCE, re.MULTILINE)
    assert set(re.findall(r"`([A-Z_]+)`", row)) == {name for name in dir(choices) if name.isupper()}


def test_every_metric_is_on_the_page_about_metrics():
    names = set(re.findall(r"`(\w+)(?:@\w)?`", (ROOT / "docs/metrics.md").read_text()))
    assert {metric.name.partition("@")[0] for metric in METRICS} <= names
