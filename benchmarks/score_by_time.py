"""Hidden-test error against time, on a folder of competitions.

    python benchmarks/score_by_time.py run FOLDER RESULTS.csv --budgets 15 60
    python benchmarks/score_by_time.py plot RESULTS.csv OUT.svg --against autogluon@240

Each competition in FOLDER has input/, a competition.toml with the metric, and hidden.csv: test's ids with their true
targets. `run` appends to RESULTS.csv. Add other entrants' rows there (entrant, budget, competition, error, seconds)
to plot them too; only those that ran every competition are drawn.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, hidden_score, measure


def run(args: argparse.Namespace) -> None:
    for source in sorted(path.parent for path in args.folder.glob("*/hidden.csv")):
        for budget in args.budgets:
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                shutil.copytree(source / "input", folder / "input")
                shutil.copyfile(source / "competition.toml", folder / "competition.toml")
                seconds = measure(command(folder, "run", "--budget", budget)).seconds
                record = json.loads((folder / "submissions/submission.json").read_text())
                scores = hidden_score(folder, hidden=source / "hidden.csv"), record["cv_score"]
            error, cv_error = (1 - score if record["greater_is_better"] else score for score in scores)
            row = {"entrant": "foldstack", "budget": budget, "competition": source.name}
            row |= {"error": error, "cv_error": cv_error, "seconds": round(seconds, 1)}
            pd.DataFrame([row]).to_csv(args.results, mode="a", header=not args.results.exists(), index=False)
            print(*row.values(), flush=True)


def plot(args: argparse.Namespace) -> None:
    from matplotlib import pyplot

    rows = pd.read_csv(args.results).drop_duplicates(["entrant", "budget", "competition"], keep="last")
    reference = rows[rows.entrant + "@" + rows.budget.astype(str) == args.against].set_index("competition").error
    rows = rows.assign(ratio=rows.error / rows.competition.map(reference)).dropna(subset="ratio")
    whole = rows.groupby(["entrant", "budget"]).filter(lambda group: len(group) == len(reference))
    means = whole.groupby(["entrant", "budget"])[["seconds", "ratio"]].agg(lambda values: np.exp(np.log(values).mean()))
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.4), layout="constrained")
    for entrant, points in means.groupby("entrant"):
        axes.plot(points.seconds, points.ratio, "o-", label=entrant)
    axes.set(xscale="log", xlabel="seconds", ylabel=f"error relative to {args.against}")
    axes.set_xticks([15, 30, 60, 120, 240], ["15", "30", "60", "120", "240"])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.out, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    verbs = parser.add_subparsers(required=True)
    running, plotting = verbs.add_parser("run"), verbs.add_parser("plot")
    running.add_argument("folder", type=Path)
    for verb, act in ((running, run), (plotting, plot)):
        verb.add_argument("results", type=Path)
        verb.set_defaults(act=act)
    running.add_argument("--budgets", type=int, nargs="+", default=[15, 60])
    plotting.add_argument("out", type=Path)
    plotting.add_argument("--against", required=True, metavar="ENTRANT@BUDGET")
    arguments = parser.parse_args()
    arguments.act(arguments)
