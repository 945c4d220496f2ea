"""Telling external predictions that have seen their own targets from those of a better model.

A leak looks like skill in every CV score, so the only evidence is how far it outdoes the models that were
cross-validated here. Errors are measured on ranks, since the stack would recalibrate a leak on any scale.
"""

from dataclasses import dataclass, field

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.metrics.classification import auc
from foldstack.metrics.losses import score_known_cells
from foldstack.metrics.regression import spearman

PLAUSIBLE_ERROR = 0.7  # of the reference's; honest models of the same table rarely differ by more
SIGNIFICANCE = 3  # standard errors, so that luck on few rows is not taken for a leak
MIN_TEST_AGREEMENT = 0.5  # of the out-of-fold correlation between two models; honest ones keep all of it
NEAR_PERFECT = 1e-3
N_JACKKNIFE_BLOCKS = 10
MAX_SAMPLE_CELLS = 20_000
MIN_SAMPLE_ROWS = 2000


@dataclass
class Findings:
    implausible: dict[str, str] = field(default_factory=dict)  # the evidence, by name
    suspicious: list[str] = field(default_factory=list)  # as good, but with no sound model to compare with


def check_plausibility(
    competition: Competition,
    is_scored: np.ndarray,
    oof: dict[str, np.ndarray],
    test: dict[str, np.ndarray],
    unverified: list[str],
) -> Findings:
    """Compare each unverified model with the best of the others.

    Args:
        competition: Gives the target.
        is_scored: A mask of the rows that have out-of-fold predictions.
        oof: Every model's predictions for train, (rows, outputs).
        test: Those for test.
        unverified: The models that were not cross-validated here, or build on one that was not.
    """
    findings = Findings()
    if not unverified:
        return findings
    n_rows = max(MAX_SAMPLE_CELLS // len(competition.target.outputs), MIN_SAMPLE_ROWS)
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(is_scored))[:n_rows]
    test_rows = rng.permutation(len(competition.test_ids))[:n_rows]
    errors = {name: _rank_error(competition, predictions, rows) for name, predictions in oof.items()}
    verified = [name for name in oof if name not in unverified]
    for name in unverified:
        others = verified or [other for other in oof if other != name]
        if not others:
            if errors[name] < NEAR_PERFECT:
                findings.suspicious.append(name)
            continue
        reference = min(others, key=errors.__getitem__)
        if not errors[name] < PLAUSIBLE_ERROR * errors[reference]:
            continue
        if not _is_significantly_better(competition, oof[name], oof[reference], rows):
            continue
        evidence = f"its out-of-fold error is {errors[name] / errors[reference]:.0%} of that of {reference}"
        if verified:
            findings.implausible[name] = evidence
        # Another external model may simply be poor, so it takes more than a better score.
        elif _agree_only_on_train(
            oof[name][rows], oof[reference][rows], test[name][test_rows], test[reference][test_rows]
        ):
            findings.implausible[name] = f"{evidence}, with which it agrees on train but not on test"
        else:
            findings.suspicious.append(name)
    return findings


def _rank_error(competition: Competition, predictions: np.ndarray, rows: np.ndarray) -> float:
    """1 - AUC, or the share of the target's spread in ranks that is left unexplained. The sign does not count."""
    y, predictions = competition.y[rows], predictions[rows]
    if competition.target.is_classification:
        area = score_known_cells(auc, y, predictions, None)
        return min(area, 1 - area)
    correlation = score_known_cells(spearman, y, predictions, None)
    return float(np.sqrt(max(1 - correlation**2, 0)))


def _is_significantly_better(
    competition: Competition, predictions: np.ndarray, reference: np.ndarray, rows: np.ndarray
) -> bool:
    block_of_row = np.arange(len(rows)) % N_JACKKNIFE_BLOCKS
    gains = []
    for block in range(N_JACKKNIFE_BLOCKS):
        kept = rows[block_of_row != block]
        gains.append(_rank_error(competition, reference, kept) - _rank_error(competition, predictions, kept))
    standard_error = np.std(gains) * np.sqrt(N_JACKKNIFE_BLOCKS - 1)
    return bool(np.mean(gains) > SIGNIFICANCE * standard_error)


def _agree_only_on_train(oof: np.ndarray, other_oof: np.ndarray, test: np.ndarray, other_test: np.ndarray) -> bool:
    on_train = spearman(oof, other_oof, None)
    on_test = spearman(other_test, test, None)
    noise = np.sqrt(1 / len(oof) + 1 / len(test))  # the standard error of the difference, at most
    return bool(on_test < MIN_TEST_AGREEMENT * on_train and on_train - on_test > SIGNIFICANCE * noise)
