"""Blending in a submission that has no out-of-fold predictions, such as a public notebook's."""

from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError, suggestion
from foldstack.folds.folds import Folds
from foldstack.metrics.losses import midranks
from foldstack.store.external import as_probabilities
from foldstack.store.predictions import PredictionReader
from foldstack.store.results import Result


def check_shares(shares: Any) -> None:
    """Of the `unscored` argument of `stack`."""
    is_valid = isinstance(shares, dict) and all(
        isinstance(share, int | float) and share > 0 for share in shares.values()
    )
    if not is_valid or sum(shares.values()) > 1 + 1e-9:
        raise InputError(
            f"The stack's unscored must give each name a share above 0, at most 1 in all, as in "
            f'unscored={{"public": 0.3}}; not {shares!r}.'
        )


def read_unscored(competition: Competition, folds: Folds, results: list[Result], name: str) -> np.ndarray:
    """The predictions in oof/NAME/test.*, (test rows, outputs)."""
    by_name = {result.name: result for result in results}
    if name not in by_name:
        raise InputError(
            f"The stack's unscored names {name!r}, which is not in {competition.folder.oof}."
            f"{suggestion(name, by_name)} Save that submission as oof/{name}/test.csv."
        )
    try:
        predictions = PredictionReader(competition, folds).read_submission(by_name[name])
        if competition.target.is_classification and not competition.metric.is_rank_based:
            (predictions,) = as_probabilities(competition.target, predictions)
    except InputError as fault:
        raise InputError(f"oof/{name} cannot be blended in: {fault}") from None
    return predictions


def blend_unscored(
    competition: Competition, stacked: np.ndarray, submissions: dict[str, np.ndarray], shares: dict[str, float]
) -> np.ndarray:
    """The weighted mean of the stack's test predictions and the submissions, in the metric's own scale."""
    transform, rows = competition.metric.transform, np.unique(competition.sample.rows)
    total = (1 - sum(shares.values())) * transform.forward(stacked[rows])
    for name, share in shares.items():
        theirs = submissions[name][rows].astype(float)
        if competition.metric.is_rank_based:
            theirs = _on_same_scale(theirs, stacked[rows])
        total += share * transform.forward(theirs)
    blended = stacked.copy()
    blended[rows] = transform.inverse(total)
    return blended


def _on_same_scale(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Where only ranks count, a submission may be on any scale, so each score becomes the reference's at its rank."""
    columns = []
    for column, reference_column in zip(scores.T, reference.T, strict=True):
        ranks = midranks(column, None) - 0.5
        columns.append(np.interp(ranks, np.arange(len(column)), np.sort(reference_column)))
    return np.column_stack(columns)
