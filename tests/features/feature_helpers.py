import numpy as np
import pandas as pd
from helpers import split

from foldstack import load_competition
from foldstack.features.dataset import FoldSpec, build_dataset
from foldstack.features.fold_table import fold_table
from foldstack.folds.fold_file import ensure_folds

FOLD = FoldSpec(0)


def dataset(contest, table, metric="auc", parent_predictions=None, **options):
    """The last fifth of the table is test."""
    contest.write(*split(table, len(table) // 5))
    competition = load_competition(contest.folder, metric=metric, **options)
    frame = pd.concat([competition.train, competition.extra, competition.test], ignore_index=True)
    return build_dataset("key", competition, ensure_folds(competition), frame, True, parent_predictions)


def features(data, view, generators=(), spec=FOLD):
    """A dense view of all rows, as a DataFrame."""
    table = fold_table(data, spec, view, generators)
    return pd.DataFrame(table.take(np.arange(data.row_count)), columns=table.names)


def auc(y, scores):
    """Of the rows that have a score."""
    ranks = pd.Series(np.asarray(scores)).rank().dropna()
    is_positive = np.ravel(y)[ranks.index] == 1
    return (ranks[is_positive].mean() - (is_positive.sum() + 1) / 2) / (~is_positive).sum()
