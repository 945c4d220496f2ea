"""Class labels: which spellings mean the same class, and in what order the classes come."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import NA_WORDS, NUMERAL, RawTable
from foldstack.metrics.target import Target

MAX_CLASSES = 1000
YES_OR_NO = {"true", "false", "yes", "no"}
SYNONYMS = ({"0", "no", "false"}, {"1", "yes", "true"})
# Words that name the class which a competition does not score for.
NEGATIVE_WORDS = {
    "no",
    "n",
    "false",
    "negative",
    "neg",
    "none",
    "normal",
    "absent",
    "benign",
    "healthy",
    "legit",
    "other",
}
# Words with an order of their own, lowest first.
ORDINAL_SCALES = (
    ("none", "very low", "low", "medium", "moderate", "high", "very high"),
    ("none", "minimal", "mild", "moderate", "severe", "extreme"),
    ("very bad", "terrible", "bad", "poor", "fair", "average", "good", "very good", "great", "excellent"),
    ("very negative", "negative", "neutral", "positive", "very positive"),
    ("small", "medium", "large"),
)


def normalize_label(label: str) -> str:
    """The same for 1 and 1.0, and for True and TRUE."""
    if label.casefold() in YES_OR_NO:
        return label.casefold()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def to_number(label: str) -> float | None:
    written = label.replace(",", ".")
    return float(written) if re.fullmatch(NUMERAL, written) else None


def is_fraction(label: str) -> bool:
    number = to_number(label)
    return number is not None and number % 1 != 0


def find_classes(table: RawTable, columns: Sequence[str]) -> tuple[str, ...]:
    """Each class under its commonest spelling. Of two classes the positive one comes last."""
    spellings: Counter[str] = Counter()
    for column in columns:
        counts = table.text(column).value_counts()
        if len(counts) > MAX_CLASSES + len(NA_WORDS):
            raise _too_many_classes_error(table, column, len(counts))
        spellings.update(counts.to_dict())
    del spellings[""]
    # Among words, "NA" may be a class. Among numbers, or beside yes and no, it is missing.
    labels = [label for label in spellings if label.casefold() not in NA_WORDS]
    if not all(to_number(label) is not None or normalize_label(label) in YES_OR_NO for label in labels):
        labels = list(spellings)
    classes: dict[str, str] = {}
    for label in sorted(labels, key=lambda label: (-spellings[label], label)):
        classes.setdefault(normalize_label(label), label)
    if len(classes) > MAX_CLASSES:
        raise _too_many_classes_error(table, columns[0], len(classes))
    return sort_classes(classes.values())


def _too_many_classes_error(table: RawTable, column: str, count: int) -> InputError:
    return InputError(
        f"{table.name}, column {column!r}: {count:,} different labels, and the limit is {MAX_CLASSES:,} classes. "
        "For a quantity, give a metric such as --metric rmse; for another column, --target."
    )


def label_sort_key(label: str) -> tuple[float, str, str]:
    return to_number(label) or 0, label.casefold(), label


def sort_classes(labels: Iterable[str]) -> tuple[str, ...]:
    ordered = sorted(labels, key=label_sort_key)
    if len(ordered) == 2:
        first, second = ordered
        if _is_negative(second, first) and not _is_negative(first, second):
            return second, first
    return tuple(ordered)


def _is_negative(label: str, other: str) -> bool:
    label, other = label.casefold(), other.casefold()
    negation = rf"(no|non|not)[ _-].*|(no|non|not|un|dis|in){re.escape(other)}"
    return label in NEGATIVE_WORDS or re.fullmatch(negation, label) is not None


def ordinal_levels(classes: Sequence[str], place: str) -> dict[str, float]:
    """Each class with its number, lowest first."""
    words = [re.sub(r"[_-]", " ", label.casefold()) for label in classes]
    numbers = [to_number(label) for label in classes]
    if None not in numbers:
        return {label: number or 0.0 for label, number in zip(classes, numbers, strict=True)}
    scale = next((scale for scale in ORDINAL_SCALES if set(words) <= set(scale)), None)
    first_numbers = [int(digits) for label in classes for digits in re.findall(r"\d+", label)[:1]]
    if scale:
        ranks = [scale.index(word) for word in words]
    elif len(set(first_numbers)) == len(classes):  # as in 'stage 2'
        ranks = first_numbers
    elif len(classes) == 2 or all(len(label) == 1 for label in classes):
        ranks = list(range(len(classes)))
    else:
        raise InputError(
            f"{place}: the metric needs classes in order, and {listed(classes)} show none. "
            "Write them as numbers, or begin each with its rank, as in '1 low'."
        )
    ordered = [label for _, label in sorted(zip(ranks, classes, strict=True))]
    return {label: float(level) for level, label in enumerate(ordered)}


def encode_labels(table: RawTable, column: str, target: Target) -> np.ndarray:
    """Each row's class index, or its level where the classes are ordered. NaN where it has no label."""
    numbers = target.levels or range(len(target.classes))
    exact = {normalize_label(label): float(number) for label, number in zip(target.classes, numbers, strict=True)}
    lenient = dict.fromkeys(NA_WORDS, np.nan) | _other_spellings(exact)
    codes, labels = pd.factorize(table.text(column))
    found = [exact.get(label, lenient.get(label.casefold())) for label in map(normalize_label, labels)]
    if None in found:
        code = found.index(None)
        raise InputError(
            f"{table.place(int((codes == code).argmax()), column)}: {labels[code]!r} is none of the training "
            f"file's classes ({listed(target.classes)}). Spell it as one of them, or delete the row."
        )
    return np.array(found, dtype=np.float64)[codes]


def _other_spellings(classes: dict[str, float]) -> dict[str, float]:
    """A file other than train may spell a class in another case, or say 1 for yes."""
    spellings = {label.casefold(): number for label, number in classes.items()}
    if len(classes) == 2 and all(words & set(classes) for words in SYNONYMS):
        for words in SYNONYMS:
            (label,) = words & set(classes)
            spellings |= dict.fromkeys(words, classes[label])
    return spellings
