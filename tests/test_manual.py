"""The manual's examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import rows, split

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
    python = f'python() {{ "{sys.executable}" "$@"; }}; foldstack() {{ python -m foldstack "$@"; }}'
    commands = next(block for block in blocks(ROOT / "README.md", "sh") if "foldstack status" in block)
    done = subprocess.run(["bash", "-ec", f"{python}\n{commands}"], cwd=contest.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (contest.folder / "new.csv").exists() and (contest.folder / "kernel/kernel-metadata.json").exists()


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not os.path.lexists(page.parent / target)] == []
