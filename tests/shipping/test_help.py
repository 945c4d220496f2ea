import pytest


@pytest.mark.parametrize(("words", "verb"), [((), "status"), (("kaggle",), "export")])
def test_a_missing_verb_lists_the_verbs(contest, words, verb):
    done = contest.cli(*words)
    assert done.returncode == 2 and verb in done.stderr
