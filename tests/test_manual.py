"""The manual's examples run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import rows, run_examples, split

from foldstack.commands.cli import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def lay_out(contest, page):
    """Each example that starts with a file's name becomes that file."""
    contest.write(*split(rows().assign(y=lambda t: (t.x1 + np.sin(t.id * 77) > 0).astype(int))))
    (contest.folder / "competition.toml").write_text('metric = "auc"\n')
    (contest.folder / "src").mkdir()
    for code in blocks(page, "python"):
        (contest.folder / code.splitlines()[0].removeprefix("# ")).write_text(code)


def test_the_readmes_script_and_commands(contest):
    lay_out(contest, ROOT / "README.md")
    commands = next(block for block in blocks(ROOT / "README.md", "sh") if "foldstack status" in block)
    assert "deep" in run_examples([("sh", commands)], contest.folder)
    assert (contest.folder / "new.csv").read_text() == (contest.folder / "submissions/submission.csv").read_text()


def test_the_models_on_the_page_about_extending(contest):
    lay_out(contest, ROOT / "docs/extending.md")
    done = contest.cli("run")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(path.parent.name for path in contest.folder.glob("oof/*/run.json")) == [
        "bayes",
        "centroid",
        "descent",
        "nearest_mean",
    ]


def anchors(page):
    """Those of its headings, as GitHub spells them."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_shown_can_be_parsed(page):
    for block in blocks(page, "sh"):
        for line in re.findall(r"^foldstack (.*)", block, re.MULTILINE):
            build_parser().parse_args(shlex.split(line, comments=True))
