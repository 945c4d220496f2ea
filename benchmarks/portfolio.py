"""Learn the budget's portfolio from the predictions that portfolio_store.py stored.

    python benchmarks/portfolio.py FOLDER STORE [--write]

A script's priority is the weight that it earns in the stack, averaged over competitions of a similar size and task.
The report leaves each competition out in turn, and shows what the stack loses without each script. `--write` saves the
priorities and the cost factors of the shipped scripts in src/foldstack/budget/learned.py.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import hidden_answers
from threadpoolctl import threadpool_limits

from foldstack import load_competition
from foldstack.budget import learned
from foldstack.budget.portfolio import ROWS, TASKS, task_of
from foldstack.competition.competition import Competition
from foldstack.core.folder import shipped_scripts
from foldstack.stacking.inputs import Batch, Fold, Scale, TrainingSet
from foldstack.stacking.linear import LinearMetaModel

BANDWIDTH = 0.6  # in powers of ten of the rows
OTHER_TASK = 0.25  # how much a competition of another task counts
MIN_MEAN_WEIGHT = 0.025  # over all competitions; a script that earns less is left out
CLOSENESS_FLOOR = 0.03  # so that a rare size or task borrows from the others
SPARSE_STACK = LinearMetaModel(shrink=15.0)  # the default would give a useless model some weight too
CORE_SECONDS = (10, 30, 100)


@dataclass
class Stored:
    name: str
    competition: Competition
    answers: np.ndarray
    results: dict[str, dict]

    @classmethod
    def read(cls, folder: Path, store: Path) -> "Stored":
        results = {path.stem: dict(np.load(path)) for path in sorted(store.glob("*.npz"))}
        return cls(folder.name, load_competition(folder), hidden_answers(folder, folder / "hidden.csv"), results)

    @property
    def size(self) -> tuple[str, float]:
        result = next(iter(self.results.values()))
        return task_of(bool(result["has_classes"]), int(result["outputs"])), float(result["rows"])

    def fit(self, names: list[str], meta: LinearMetaModel) -> tuple[Scale, object]:
        oof = [self.results[name]["oof"] for name in names]
        rows = np.flatnonzero(~np.isnan(oof[0][:, 0]))
        scale = Scale.fit(self.competition, oof, rows)
        folds = [Fold.of_rows(self.competition, scale, oof, rows, lambda: None)]
        return scale, meta.fit(TrainingSet(folds, folds, {}, is_trial=False))

    def weights(self, names: list[str]) -> dict[str, float]:
        names = [name for name in names if name in self.results]
        weights = self.fit(names, SPARSE_STACK)[1].shared_weights
        return dict(zip(names, weights / weights.sum(), strict=True))

    def error(self, names: list[str], refit_share: float = 0.5) -> float:
        """Of the stack on the hidden rows. Labels are scored by log loss, since counting them is too noisy."""
        names = [name for name in names if name in self.results]
        scale, blend = self.fit(names, LinearMetaModel())
        results = [self.results[name] for name in names]
        test = [(1 - refit_share) * result["test"] + refit_share * result["refit"] for result in results]
        batch = Batch(scale, scale.model_values(test, np.arange(len(self.answers))), lambda: None)
        predictions, metric = blend.predict(batch), self.competition.metric
        if metric.submits.name == "LABELS":
            return float(scale.loss.per_output(predictions, scale.target_values(self.answers)).mean())
        score = metric.score(self.competition.target, self.answers, scale.to_predictions(predictions))
        return 1 - score if metric.greater_is_better else score

    def affordable(self, priorities: dict[str, float], core_seconds: float) -> list[str]:
        """By priority over the root of the cost, which is about the planner's order."""
        costs = {name: 6 * float(result["seconds"]) for name, result in self.results.items() if priorities.get(name)}
        chosen: list[str] = []
        for name in sorted(costs, key=lambda name: -priorities[name] / costs[name] ** 0.5):
            if not chosen or sum(costs[each] for each in (*chosen, name)) <= core_seconds:
                chosen.append(name)
        return chosen


def priorities(weights: list[tuple[Stored, dict]], task: str | None, rows: float | None) -> dict[str, float]:
    """Each script's, from the competitions on which it was quick enough to be stored."""
    by_name: dict[str, list[tuple[float, float]]] = {}
    for stored, earned in weights:
        its_task, its_rows = stored.size
        distance = 0 if rows is None else np.log10(its_rows / rows) / BANDWIDTH
        closeness = CLOSENESS_FLOOR + np.exp(-(distance**2) / 2) * (1 if task in (None, its_task) else OTHER_TASK)
        for name, weight in earned.items():
            by_name.setdefault(name, []).append((weight, closeness))
    found = {}
    for name, pairs in by_name.items():
        its_weights, closenesses = np.transpose(pairs)
        is_member = its_weights.sum() / len(weights) >= MIN_MEAN_WEIGHT
        found[name] = round(float(np.average(its_weights, weights=closenesses)), 3) if is_member else 0
    return found


def mean_ratio(errors: list[float], references: list[float]) -> str:
    ratios = np.divide(errors, references)
    return f"{np.exp(np.log(ratios).mean()):.4f} (median {np.median(ratios):.4f})"


def report(competitions: list[Stored], names: list[str], weights: list[tuple[Stored, dict]]) -> None:
    full = [stored.error(names) for stored in competitions]
    print(f"Hidden error on {len(competitions)} competitions, relative to the stack of all {len(names)} scripts")
    for share in (0, 1):
        errors = [stored.error(names, share) for stored in competitions]
        print(f"  with {'only the refit' if share else 'no refit'}: {mean_ratio(errors, full)}")
    for core_seconds in (*CORE_SECONDS, np.inf):
        by_kind, overall = [], []
        for stored in competitions:
            others = [pair for pair in weights if pair[0] is not stored]
            by_kind.append(stored.error(stored.affordable(priorities(others, *stored.size), core_seconds)))
            overall.append(stored.error(stored.affordable(priorities(others, None, None), core_seconds)))
        print(f"  in {core_seconds} core-seconds, with priorities from the other competitions:")
        print(f"    by size and task {mean_ratio(by_kind, full)}; the same for all {mean_ratio(overall, full)}")
    for name in names:
        errors = [stored.error([other for other in names if other != name]) for stored in competitions]
        seconds = np.median([stored.results[name]["seconds"] for stored in competitions if name in stored.results])
        weight = np.mean([each.get(name, 0) for _, each in weights])
        print(f"  without {name:18} {mean_ratio(errors, full)}; weight {weight:.3f}; {seconds:.2f} s a fold")


def write(competitions: list[Stored], names: list[str], weights: list[tuple[Stored, dict]]) -> None:
    table = {task: [priorities(weights, task, rows) for rows in ROWS] for task in TASKS}
    lines = ['"""Written by benchmarks/portfolio.py. `portfolio.py` says what the numbers mean."""', "", "SCRIPTS = {"]
    for name in names:
        results = [stored.results[name] for stored in competitions if name in stored.results]
        # Of the slower half, since those are the fits that a budget must plan for.
        slow = sorted(results, key=lambda result: result["estimate"])[len(results) // 2 :]
        cost = np.exp(np.mean([np.log(result["seconds"] / result["estimate"]) for result in slow]))
        by_task = tuple(tuple(cell[name] for cell in table[task]) for task in TASKS)
        lines.append(f"    {name!r}: ({str(results[0]['family'])!r}, {cost:.2f}, {by_task}),")
    Path(learned.__file__).write_text("\n".join([*lines, "}", ""]))
    subprocess.run([sys.executable, "-m", "ruff", "format", learned.__file__], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    paths = [path for path in sorted(args.store.iterdir()) if any(path.glob("*.npz"))]
    everything = [Stored.read(args.folder / path.name, path) for path in paths]
    scripts = sorted({name for stored in everything for name in stored.results})
    if args.write:
        scripts = [name for name in shipped_scripts() if name in scripts]
    with threadpool_limits(1):
        earned = [(stored, stored.weights(scripts)) for stored in everything]
        (write if args.write else report)(everything, scripts, earned)
