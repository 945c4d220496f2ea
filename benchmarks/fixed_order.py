"""The planner against a fixed order, on a folder of competitions like that of portfolio_store.py.

    python benchmarks/fixed_order.py FOLDER --budget 15 [--only otto loan]

The fixed order trains the portfolio by priority, and then again with further seeds. Each model gets the most effort
that a quarter of the budget pays for. It uses the same cost estimates, but nothing that the run finds out about scores.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import command, hidden_score, measure

from foldstack import load_competition
from foldstack.budget.planner import MAX_OVERRUN, USABLE_CAPACITY, Planner
from foldstack.commands.cli import main

SHARE = 0.25


def in_fixed_order(planner, resources, budget):
    capacity = USABLE_CAPACITY * resources.seconds * resources.cores - resources.committed
    for candidate in sorted(planner.candidates.values(), key=lambda each: (each.started, -each.priority)):
        if candidate.priority and not candidate.is_closed and (not candidate.started or candidate.has_more_variants):
            options = planner._options(candidate, resources.seconds, resources)
            if affordable := [each for each in options if each[0] <= min(capacity, SHARE * budget * resources.cores)]:
                cost, model = affordable[-1]
                return planner._assign(candidate, model, 1.0, min(MAX_OVERRUN * cost, capacity))
    return None


def error(source: Path, budget: int, is_fixed: bool) -> float:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copytree(source / "input", folder / "input")
        shutil.copyfile(source / "competition.toml", folder / "competition.toml")
        line = command(folder, "run", "--budget", budget)
        measure([sys.executable, __file__, *line[3:]] if is_fixed else line)
        score = hidden_score(folder, hidden=source / "hidden.csv")
        return 1 - score if load_competition(folder).metric.greater_is_better else score


if __name__ == "__main__" and sys.argv[1:2] == ["run"]:
    seconds = float(sys.argv[sys.argv.index("--budget") + 1])
    Planner.choose = lambda planner, resources: in_fixed_order(planner, resources, seconds)
    main()
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", type=int, default=15)
    parser.add_argument("--only", nargs="+")
    args, ratios = parser.parse_args(), []
    for name in args.only or sorted(path.parent.name for path in args.folder.glob("*/hidden.csv")):
        planned, fixed = (error(args.folder / name, args.budget, is_fixed) for is_fixed in (False, True))
        ratios.append(planned / fixed)
        print(f"{name}: planner {planned:.5g}, fixed order {fixed:.5g}, ratio {ratios[-1]:.4f}", flush=True)
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.4f}")
