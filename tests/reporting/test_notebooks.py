import nbformat
import numpy as np
import pytest
from helpers import rows, split
from nbclient import NotebookClient

from foldstack.core.folder import TEMPLATE

NOTEBOOKS = sorted((TEMPLATE / "notebooks").glob("*.ipynb"))


def execute(paths, folder, monkeypatch):
    """In one kernel, which is cleared between notebooks."""
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
    monkeypatch.setenv("IPYTHONDIR", str(folder.parent / "ipython"))
    notebook = nbformat.v4.new_notebook()
    for path in paths:
        notebook.cells += [nbformat.v4.new_code_cell("%reset -f"), *nbformat.read(path, 4).cells]
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.source = str(number), cell.source.replace("KEEP = False", "KEEP = True")
    (folder / "notebooks").mkdir(parents=True)
    NotebookClient(notebook, kernel_name="python3", timeout=300).execute(cwd=str(folder / "notebooks"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_without_output(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells)


def test_all_run_on_the_demo_when_input_is_empty(contest, monkeypatch):
    execute(NOTEBOOKS, contest.folder, monkeypatch)
    assert (contest.folder / ".demo/oof/my_blend").is_dir() and not (contest.folder / "oof").exists()


def test_they_run_on_the_competitors_own_data(contest, monkeypatch):
    table = rows().assign(
        y=lambda t: np.array(["a", "b", "c"])[t.id % 3], blank=np.nan, **{"$\\nope$": ["x", ""] * 250}
    )
    contest.write(*split(table))
    (contest.folder / "competition.toml").write_text('metric = "accuracy"\n')
    execute(NOTEBOOKS[:2], contest.folder, monkeypatch)
    assert (contest.folder / "submissions/submission.csv").exists()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_they_import_only_public_names(path):
    assert not any("from foldstack." in cell.source for cell in nbformat.read(path, 4).cells)
