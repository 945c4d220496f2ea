"""The transformer, TF-IDF and their stack on one text competition, as a user would run them.

    python benchmarks/transformer.py DATA --metric f1 --pretrained google/bert_uncased_L-2_H-128_A-2 --rate 2e-4

DATA is a folder with the competition's files. It is only read.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pretrained", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--rate", type=float, default=2e-5)
    parser.add_argument("--freeze", action="store_true", help="leave the word embeddings as they are")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it there")
    args, run_options = parser.parse_known_args()  # the rest, such as --metric and --device, go to `foldstack run`

    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        shutil.copytree(args.data, folder / "input")
        (folder / "src").mkdir()
        shutil.copy(SOURCE / "05_linear.py", folder / "src")
        settings = f"num_train_epochs={args.epochs}, learning_rate={args.rate}, freeze_embeddings={args.freeze}"
        (folder / "src/14_transformer.py").write_text(
            f"from foldstack.models import Transformer\nmodel = Transformer({args.pretrained!r}, {settings})\n"
        )
        line = [sys.executable, "-m", "foldstack", "run", "--dir", str(folder), "--models", "linear", "transformer"]
        start = time.monotonic()
        subprocess.run(line + run_options, check=True, env=os.environ | {"FOLDSTACK_MLFLOW": "0"})
        print(f"\nThe whole run took {time.monotonic() - start:.0f} s")
        for record in ("oof/linear/run.json", "oof/transformer/run.json", "submissions/submission.json"):
            found = json.loads((folder / record).read_bytes())
            print(
                f"{found.get('name', 'stack'):12} {found['metric']} {found['cv_score']:.4f} {found['seconds']:7.1f} s"
            )
        kept = [path.stat().st_size for path in folder.glob("oof/transformer/models/*")]
        print(f"Kept: {len(kept)} fold models of {max(kept) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
