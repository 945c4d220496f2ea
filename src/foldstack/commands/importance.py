"""Which columns does a model need?"""

import json
from pathlib import Path
from typing import Any

from foldstack.competition.loading import load_competition
from foldstack.core.console import say, table
from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import Folder
from foldstack.core.user_code import user_modules_hidden
from foldstack.evaluation.importance import Importance, PermutationImportance
from foldstack.evaluation.paired import finite_or_none, with_error
from foldstack.evaluation.retraining import read_spec
from foldstack.folds.fold_file import ensure_folds
from foldstack.parallel.options import ComputeOptions
from foldstack.store.records import RunRecord
from foldstack.store.results import Result, list_results, shared_inputs
from foldstack.training.trainer import Trainer

MAX_PRINTED = 60


def importance(
    name: str,
    *,
    folder: str | Path | Folder | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Measure how much a model's out-of-fold score suffers when each column is shuffled.

    Args:
        name: That of a current result.
        folder: The competition's folder. By default the working directory.
        jobs: The cores to use. By default all.
        device: "cuda" moves a model that can to the GPU.
        scheduler: The address of a Dask scheduler to compute on.

    Returns:
        `columns`, the most important first, each with `column`, `importance`, `standard_error` and `useful`;
        `drop`, the argument for `train` that leaves out those that are safe to drop; `name`; `metric`, in whose units
        the importances are; and `rows`, how many were scored.
    """
    competition = load_competition(folder)
    home, folds = competition.folder, ensure_folds(competition)
    record = _current_record(name, list_results(home, shared_inputs(competition, folds)))
    with user_modules_hidden(home), Trainer(competition, folds, ComputeOptions(jobs, device, scheduler)) as trainer:
        spec = read_spec(home, record)
        permutation = PermutationImportance(trainer, spec, record)
        found = permutation.by_column()
        droppable = permutation.safe_to_drop(found)

    drop, metric = [*spec.drop, *droppable], permutation.metric.name
    say(f"{name}: how much worse {metric} gets when a column is shuffled, on {len(permutation.rows):,} held-out rows")
    say(_table(found, droppable))
    if droppable:
        say(f"To drop {len(droppable)} of {len(found)} columns, give train():")
        say(f"drop={json.dumps(drop, ensure_ascii=False)}")
    else:
        say("No column is safe to drop.")
    columns = [
        {
            "column": column,
            "importance": finite_or_none(each.value),
            "standard_error": finite_or_none(each.standard_error),
            "useful": each.is_useful,
        }
        for column, each in found.items()
    ]
    return {"name": name, "metric": metric, "rows": len(permutation.rows), "columns": columns, "drop": drop}


def _current_record(name: str, results: list[Result]) -> RunRecord:
    result = next((result for result in results if result.name == name), None)
    if result is None:
        hint = suggestion(name, [result.name for result in results])
        raise InputError(f"There is no result {name!r}.{hint} `foldstack status` lists them.")
    if result.stale:
        raise InputError(f"{name} is not current: {result.stale}. Train it again first.")
    if result.record is None:
        raise InputError(
            f"{name} is external, so there are its predictions but no model. Name one that is trained here."
        )
    return result.record


def _table(found: dict[str, Importance], droppable: list[str]) -> str:
    rows = []
    for column, each in list(found.items())[:MAX_PRINTED]:
        remark = "useful" if each.is_useful else "noise"
        rows.append((column, with_error(each.value, each.standard_error), "drop" if column in droppable else remark))
    more = f"\nand {len(found) - len(rows)} more; --json lists them all." if len(found) > len(rows) else ""
    return table(("column", "importance", ""), rows) + more
