"""The tutorial's code and commands run as they are written, against the stand-in for Kaggle."""

import re
from pathlib import Path

from helpers import run_examples

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial_ends_on_a_better_submission_and_a_kernel(tmp_path, kaggle):
    examples = re.findall(r"```(python|sh)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    printed = run_examples(examples, tmp_path)

    assert re.search(r"^lgbm: .*\n  previous .*, better$", printed, re.MULTILINE)
    assert re.search(r"^submission minus baseline: .*, better$", printed, re.MULTILINE)
    assert kaggle.uploads == [(tmp_path / "taxi/submissions/submission.csv").read_bytes()]
    [kernel] = kaggle.calls["SaveKernel"]
    assert 'rows["km"]' in kernel["text"] and "_deep_tuned.py" in kernel["text"]
    assert len(kaggle.calls["CreateCodeSubmission"]) == 1
