"""Finding a metric by its name."""

import re
from collections import Counter
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial

from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.metrics import classification, regression
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.losses import Loss
from foldstack.metrics.target import Task

METRICS = (*classification.METRICS, *regression.METRICS)
MIN_LETTERS_TO_SUGGEST = 7  # short names that differ in one letter, such as rmse and rmspe, are different metrics


def find_metric(name: str, folder: Folder) -> Metric:
    """A built-in metric, or the competitor's own as "module:function"."""
    if ":" not in name and not name.endswith(".py"):
        return built_in(name)
    from foldstack.metrics.custom import load_custom_metric  # which builds on this module

    return load_custom_metric(name, folder)


def built_in(name: str) -> Metric:
    """Names match in any letter case and with any punctuation, and with or without "score" at the end."""
    stem, at, argument = name.partition("@")
    by_letters = {_letters(spelling): metric for metric in METRICS for spelling in (metric.name, *metric.aliases)}
    metric = by_letters.get(_letters(stem))
    if metric is None or (at and "@" not in metric.name):
        misspelt = [known.name for letters, known in by_letters.items() if _is_typing_slip(_letters(stem), letters)]
        hint = f" Did you mean {misspelt[0]!r}?" if misspelt else ""
        raise InputError(
            f"Unknown metric {name!r}.{hint} Set --metric to one of: "
            f"{', '.join(known.name for known in METRICS)}; or to your own function in src/, as my_metric:score."
        )
    if metric.submits is Submits.TOP_K:
        return _with_top_k(metric, name, argument)
    if metric.loss is Loss.QUANTILE:
        return _with_quantile(metric, name, argument if at else "0.5")
    return metric


def _with_top_k(metric: Metric, name: str, argument: str) -> Metric:
    if not argument.strip().isdecimal() or int(argument) < 1:
        raise InputError(f"The metric {name!r} needs the number of guesses per row, as in --metric map@3.")
    k = int(argument)
    return replace(metric, name=metric.name.replace("@K", f"@{k}"), top_k=k, formula=partial(metric.formula, k=k))


def _with_quantile(metric: Metric, name: str, argument: str) -> Metric:
    if not re.fullmatch(r"0?\.\d+", argument.strip()) or float(argument) == 0:
        raise InputError(f"The metric {name!r} needs a quantile between 0 and 1, as in --metric pinball@0.9.")
    quantile = float(argument)
    formula = partial(metric.formula, quantile=quantile)
    return replace(
        metric, name=metric.name.replace("@Q", f"@{quantile:f}".rstrip("0")), quantile=quantile, formula=formula
    )


def require_task(metric: Metric, task: Task) -> None:
    """Refuse a metric that cannot score this kind of target, and list those that can."""
    if task in metric.tasks:
        return
    suited = [other.name for other in METRICS if task in other.tasks]
    variants = [name for name in suited if name.endswith(f"_{metric.name}")]
    hint = f" {', '.join(variants)} can, and they differ: see which the competition uses." if variants else ""
    raise InputError(
        f"The metric {metric.name} cannot score a {task} target.{hint} Set --metric to one of: {', '.join(suited)}."
    )


def _letters(name: str) -> str:
    return re.sub(r"[\s_^-]", "", name.partition("@")[0].lower()).removesuffix("score")


def _is_typing_slip(typed: str, known: str) -> bool:
    """One inner letter dropped, added or moved, in a long name. Any other near name may well be another metric."""
    if len(known) < MIN_LETTERS_TO_SUGGEST or typed[:1] != known[0] or typed[-1:] != known[-1]:
        return False
    surplus, lacking = Counter(typed) - Counter(known), Counter(known) - Counter(typed)
    return surplus.total() + lacking.total() <= 1 and SequenceMatcher(None, typed, known).ratio() > 0.8
