"""Running the checks for leakage and shift once for each set of features, and saying what they find."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from foldstack.competition.competition import Competition
from foldstack.core.cache import cached
from foldstack.core.console import say
from foldstack.core.errors import listed
from foldstack.core.fingerprint import fingerprint_of, library_code
from foldstack.folds.folds import Folds, SplitKind
from foldstack.report.data_checks import ROW_ORDER, ColumnChecks, check_columns, check_deadline
from foldstack.store.feature_samples import FeatureSample, load_feature_sample, sample_features, sample_path
from foldstack.store.results import Result

MIN_ROWS = 50  # with fewer in a file, any finding would be noise
SMALL_SHIFT, LARGE_SHIFT = 0.6, 0.8  # adversarial AUC
MAX_LEAK_LINES = 3
SHIFT_ADVICE = "CV can mislead unless the folds differ in the same way: see --group and --time."


@dataclass(frozen=True)
class DataChecks:
    input_columns: ColumnChecks
    own_features: list[ColumnChecks]  # for each set of the competitor's features that a current model uses


def check_data(
    competition: Competition, folds: Folds, results: Sequence[Result], deadline: float | None = None
) -> DataChecks | None:
    """None when train is too small. Findings are printed when they are first made, and not when they are cached."""
    if len(competition.train) < MIN_ROWS:
        return None
    folder = competition.folder
    inputs = fingerprint_of(data=competition.key, folds=folds.key, library=library_code("report"))
    printed: set[str] = set()

    def compute(get_sample: Callable[[], FeatureSample | None], is_own: bool) -> ColumnChecks | None:
        check_deadline(deadline)
        sample = get_sample()
        if sample is None:
            return None
        checks = check_columns(sample, competition.y, competition.target.task, folds, deadline)
        lines = _leak_warnings(checks, is_own)
        if len(competition.test) >= MIN_ROWS:
            lines += column_shift_warnings(checks, folds, is_own)
            if not is_own and checks.adversarial_auc >= LARGE_SHIFT and not folds_follow_shift(checks, folds):
                lines.append(_overall_shift_warning(checks))
        for line in lines:
            if line not in printed:
                printed.add(line)
                say(line)
        return checks

    sample_input = partial(sample_features, competition.train, competition.test)
    input_columns = cached(folder, folder.cache / "checks.bin", inputs, partial(compute, sample_input, False))
    assert input_columns is not None
    own_features = []
    for key in features_keys(results):
        path = sample_path(folder, key)
        if path.exists():
            load_sample = partial(load_feature_sample, folder, key)
            own_features.append(
                cached(folder, path.with_suffix(".checks"), inputs, partial(compute, load_sample, True))
            )
    return DataChecks(input_columns, [checks for checks in own_features if checks])


def features_keys(results: Sequence[Result]) -> list[str]:
    return sorted({result.record.features_key for result in results if result.record and not result.stale})


def folds_follow_shift(checks: ColumnChecks, folds: Folds) -> bool:
    """Whether train and test differ in the very column by which the folds are split."""
    return checks.column_aucs.get(folds.column or "", 0) >= LARGE_SHIFT


def column_shift_warnings(checks: ColumnChecks, folds: Folds, is_own: bool) -> list[str]:
    """Those about single columns. The input's columns are also judged all together."""
    heading = "Shift in your features" if is_own else "Shift"
    lines = []
    missing = [name for name in checks.missing_in_test if name not in checks.leaks]
    if missing:
        lines.append(f"{heading}: {listed(missing)}, mostly blank in test but not in train.")
    # Under time or group folds a feature may differ by design, and CV shows what that costs.
    if is_own and folds.kind not in (SplitKind.TIME, SplitKind.GROUPED):
        shifted = [name for name in _most_shifted(checks, LARGE_SHIFT) if name not in checks.missing_in_test]
        if shifted:
            auc = checks.column_aucs[shifted[0]]
            lines.append(f"{heading}: train and test differ in {listed(shifted)} (AUC {auc:.2f}).")
    return lines


def _overall_shift_warning(checks: ColumnChecks) -> str:
    columns = _most_shifted(checks, SMALL_SHIFT) or _most_shifted(checks, 0)
    difference = f"train and test differ (adversarial AUC {checks.adversarial_auc:.2f}), most in {listed(columns[:3])}"
    return f"Shift: {difference}. {SHIFT_ADVICE}"


def _most_shifted(checks: ColumnChecks, min_auc: float) -> list[str]:
    aucs = checks.column_aucs
    return sorted((name for name in aucs if aucs[name] >= min_auc), key=lambda name: -aucs[name])


def _leak_warnings(checks: ColumnChecks, is_own: bool) -> list[str]:
    scores = checks.target_scores
    names = sorted((name for name in checks.leaks if name != ROW_ORDER), key=lambda name: -scores[name])
    subject = "your feature" if is_own else "the column"
    lines = [
        f"Possible leak in {subject} {name!r} ({checks.measure} {scores[name]:.3f}): {checks.leaks[name]}."
        for name in names[:MAX_LEAK_LINES]
    ]
    if len(names) > MAX_LEAK_LINES:
        lines.append(f"More possible leaks: {listed(names[MAX_LEAK_LINES:])}.")
    if ROW_ORDER in checks.leaks and not is_own:
        lines.append(f"Possible leak in the order of the rows: {checks.leaks[ROW_ORDER]}.")
    return lines
