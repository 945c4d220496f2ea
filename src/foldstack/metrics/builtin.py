"""Finding a metric by its name."""

import re
from dataclasses import replace
from functools import partial

from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import Folder
from foldstack.metrics import classification, regression
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.target import Task

METRICS = (*classification.METRICS, *regression.METRICS)


def find_metric(name: str, folder: Folder) -> Metric:
    """A built-in metric, or the competitor's own as "module:function"."""
    if ":" not in name and not name.endswith(".py"):
        return built_in(name)
    from foldstack.metrics.custom import load_custom_metric  # which builds on this module

    return load_custom_metric(name, folder)


def built_in(name: str) -> Metric:
    """Names match in any letter case and with any punctuation, and with or without "score" at the end."""
    by_spelling = {spelling: metric for metric in METRICS for spelling in (metric.name, *metric.aliases)}
    by_letters = {_letters(spelling): metric for spelling, metric in by_spelling.items()}
    stem, at, argument = name.partition("@")
    metric = by_letters.get(_letters(f"{stem}@K" if at else name))
    if metric is None:
        raise InputError(
            f"Unknown metric {name!r}.{suggestion(name, by_spelling)} Set --metric to one of: "
            f"{', '.join(known.name for known in METRICS)}; or to your own function in src/, as my_metric:score."
        )
    if metric.submits is not Submits.TOP_K:
        return metric
    if not argument.strip().isdecimal() or int(argument) < 1:
        raise InputError(f"The metric {name!r} needs the number of guesses per row, as in --metric map@3.")
    k = int(argument)
    return replace(metric, name=metric.name.replace("K", str(k)), top_k=k, formula=partial(metric.formula, k=k))


def require_task(metric: Metric, task: Task) -> None:
    """Refuse a metric that cannot score this kind of target, and list those that can."""
    if task in metric.tasks:
        return
    suited = [other.name for other in METRICS if task in other.tasks]
    nearest = "".join(f" Did you mean {name!r}?" for name in suited if name.endswith(f"_{metric.name}"))
    raise InputError(
        f"The metric {metric.name} cannot score a {task} target.{nearest} Set --metric to one of: {', '.join(suited)}."
    )


def _letters(name: str) -> str:
    return re.sub(r"[\s_^-]", "", name.lower()).removesuffix("score")
