"""A pretrained transformer as a model. torch is imported only to fit and to predict, in fine_tuning.py."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import pandas as pd

from foldstack.core.errors import InputError, ModelSkipped, suggestion
from foldstack.features.text import is_free_text
from foldstack.features.views import View
from foldstack.models.base import FitContext, Fitted, FoldSize, Model
from foldstack.models.pretrained import Pretrained

USUAL = {
    "num_train_epochs": 3,
    "learning_rate": 2e-5,
    "per_device_train_batch_size": 32,
    "weight_decay": 0.01,
    "warmup_steps": 0.1,
}
BYTES_PER_TOKEN = 3.5
PADDING = 1.6  # a batch is as long as its longest row
CORE_FLOPS, CARD_FLOPS = 7e10, 2e13  # sustained in training, by one core and by a modest GPU


class Transformer(Model):
    """Fine-tuned by Hugging Face's Trainer. Further keywords are its TrainingArguments."""

    view = View.RAW
    library = "torch"
    extra = "transformer"
    fits_targets_together = True
    uses_gpu = True
    promise = 10

    def __init__(
        self,
        pretrained: str = "FacebookAI/xlm-roberta-base",
        text: str | Sequence[str] | None = None,
        max_length: int = 256,
        freeze_embeddings: bool = False,
        **training_arguments: Any,
    ) -> None:
        columns = (text,) if isinstance(text, str) else tuple(text or ())
        if len(columns) > 2:
            raise InputError(f"A transformer reads one or two columns, not {len(columns)}. Join some in features.py.")
        self.pretrained = Pretrained.named(str(pretrained))
        ours = {"text": columns or None, "max_length": max_length, "freeze_embeddings": freeze_embeddings}
        super().__init__(None, **ours, **USUAL | training_arguments)

    def fit(self, lesson: FitContext) -> Fitted:
        for module in ("transformers", "accelerate"):
            if find_spec(module) is None:
                raise self.lacking(module)
        settings = dict(self.parameters)
        columns = text_columns(lesson.train.x, settings.pop("text"))

        from foldstack.models.fine_tuning import fine_tune

        return fine_tune(lesson, self.pretrained, columns, **settings)

    def runs_unasked(self) -> bool:
        return False

    def seconds(self, size: FoldSize) -> float:
        """Training takes 6 operations per weight and token. Predicting takes 2, which on a CPU are in float64."""
        shape, epochs = self.pretrained.shape, self.parameters["num_train_epochs"]
        updates = epochs * size.rows / self.parameters["per_device_train_batch_size"]
        operations = shape.body * self._tokens(size) * (6 * PADDING * epochs * size.rows + 4 * size.asked)
        start_up = 5 + 3e-8 * shape.weights
        if size.on_gpu:
            return float(start_up + operations / CARD_FLOPS + updates * (0.004 + 0.002 * shape.layers))
        return float(start_up + operations / CORE_FLOPS + updates * (0.005 * shape.layers + 4e-9 * self._trained()))

    def memory(self, size: FoldSize) -> float:
        """The weights, then a gradient and two moments for each that is trained, then the longest batch's layers."""
        shape = self.pretrained.shape
        fixed = 0.7e9 + 8 * self._tokens(size) * (size.rows + size.asked)
        if size.on_gpu:
            return float(fixed + 1.5e9 + 8 * shape.weights)
        longest = min(self.parameters["max_length"], 2.5 * self._tokens(size))
        batch = 90 * self.parameters["per_device_train_batch_size"] * longest * shape.layers * shape.width
        return float(fixed + max(4 * shape.weights + 14 * self._trained() + batch, 12 * shape.weights))

    def space(self, trial: Any) -> dict[str, Any]:
        rate = self.parameters["learning_rate"]
        return {
            "learning_rate": trial.suggest_float("learning_rate", rate / 3, rate * 3, log=True),
            "num_train_epochs": trial.suggest_int("num_train_epochs", 2, 5),
            "weight_decay": trial.suggest_float("weight_decay", 0.0, 0.1, step=0.01),
        }

    def describe(self) -> dict[str, Any]:
        return self.pretrained.describe() | self.parameters

    def _tokens(self, size: FoldSize) -> float:
        return float(min(self.parameters["max_length"], 8 + size.text_bytes / BYTES_PER_TOKEN))

    def _trained(self) -> int:
        shape = self.pretrained.shape
        return shape.body if self.parameters["freeze_embeddings"] else shape.weights


def text_columns(frame: pd.DataFrame, given: Sequence[str] | None) -> list[str]:
    """Those given, else the two longest that hold free text, in the file's order."""
    for name in given or ():
        if name not in frame:
            hint = suggestion(name, frame.columns) or f" There are: {', '.join(frame.columns[:30])}."
            raise InputError(f"The transformer's text= names {name!r}, which is not a column.{hint}")
    if given:
        return list(given)
    lengths = {
        str(name): values.str.len().sum()
        for name, values in frame.items()
        if values.dtype.kind not in "fM" and is_free_text(pd.Series(values.dropna().unique()), len(values))
    }
    if not lengths:
        raise ModelSkipped('no column holds free text; to read one all the same, name it in the script: text="COLUMN"')
    longest = sorted(lengths, key=lambda name: -lengths[name])[:2]
    return [name for name in lengths if name in longest]
