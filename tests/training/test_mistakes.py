"""What a competitor reads after a slip in their own code."""

import pytest
from helpers import rows, split

from foldstack.core.tracebacks import own_traceback, shortest_traceback
from foldstack.metrics.builtin import find_metric

SCRIPT = "from foldstack import train\n\ndef model(x, y, x_new):\n    return {result}\n\ntrain(model, {options})\n"


def said_by_run(contest, features="rows", result="x_new['x1'] * 0", options=""):
    contest.write(*split(rows().assign(y=lambda t: (t.x1 > 0).astype(int))))
    (contest.folder / "src").mkdir()
    (contest.folder / "src/features.py").write_text(f"def add_features(rows):\n    return {features}\n")
    (contest.folder / "src/02_mine.py").write_text(SCRIPT.format(result=result, options=options))
    done = contest.cli("run", "--metric", "auc", "--jobs", "1")
    assert done.returncode == 1
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("slip", "place", "error"),
    [
        ({"features": "rows['typo']"}, 'features.py", line 2', "KeyError: 'typo'"),
        ({"features": "(rows"}, 'features.py", line 2', "SyntaxError"),
        ({"result": "x_new['typo']"}, '02_mine.py", line 4, in model\n    return x_new', "KeyError: 'typo'"),
        ({"options": "seeds=typo"}, '02_mine.py", line 6', "NameError"),
    ],
)
def test_a_traceback_shows_only_the_competitors_line(contest, slip, place, error):
    said = said_by_run(contest, **slip)
    assert place in said and error in said and said.count('File "') == 1


def test_a_misspelt_argument_is_corrected(contest):
    said = said_by_run(contest, options="seed=3")
    assert "train() has no argument 'seed'. Did you mean 'seeds'?" in said and "Traceback" not in said


def test_a_fault_inside_the_library_keeps_every_frame():
    with pytest.raises((AttributeError, TypeError)) as raised:
        find_metric(None, None)
    assert own_traceback(raised.value) is None and "in find_metric" in shortest_traceback(raised.value)


def test_a_slip_that_fails_every_model_is_shown_once(contest):
    said_by_run(contest, result="x_new['typo']")
    source = contest.folder / "src"
    (source / "features.py").write_text("def add_target_features(known, y, rows):\n    return rows[['typo']]\n")
    (source / "03_other.py").write_text((source / "02_mine.py").read_text())
    done = contest.cli("run")
    assert done.stdout.count("KeyError") == 1 and "in the same way as" in done.stdout
