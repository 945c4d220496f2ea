"""A pretrained transformer as a model. torch is imported only to fit and to predict, in fine_tuning.py."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, ModelSkipped, suggestion
from foldstack.core.files import digest, stamp
from foldstack.core.serialization import stored_as
from foldstack.core.user_code import find_folder
from foldstack.features.text import is_free_text
from foldstack.features.views import View
from foldstack.models.base import FitContext, FitResult, Fitted, Model, probabilities


class Transformer(Model):
    """A pretrained text model, fine-tuned by Hugging Face's `Trainer`.

    Args:
        pretrained: A name on the Hugging Face Hub, or a folder that `save_pretrained` wrote.
        text: One column, or two that are read as a pair. By default, the two longest that hold free text.
        max_length: Tokens per row.
        freeze_embeddings: Leave the word embeddings as they are, which saves memory and time.
        num_train_epochs: Passes over the training rows.
        learning_rate: The peak of the schedule.
        per_device_train_batch_size: Rows per update.
        weight_decay: AdamW's decoupled weight decay.
        warmup_steps: The number of updates, or below 1 their share, in which the learning rate rises.
        **training_arguments: Any other of `transformers.TrainingArguments`.
    """

    view = View.RAW
    library = "torch"
    extra = "transformer"
    multi_output = True
    standardises_target = True
    uses_gpu = True
    runs_by_default = False  # it downloads a model

    def __init__(
        self,
        pretrained: str | Path = "FacebookAI/xlm-roberta-base",
        text: str | Sequence[str] | None = None,
        max_length: int = 256,
        freeze_embeddings: bool = False,
        *,
        num_train_epochs: float = 3,
        learning_rate: float = 2e-5,
        per_device_train_batch_size: int = 32,
        weight_decay: float = 0.01,
        warmup_steps: float = 0.1,
        **training_arguments: Any,
    ) -> None:
        columns = (text,) if isinstance(text, str) else tuple(text or ())
        if len(columns) > 2:
            raise InputError(f"A transformer reads one or two columns, not {len(columns)}. Join some in features.py.")
        self.pretrained = Pretrained.named(str(pretrained))
        super().__init__(
            text=columns or None,
            max_length=max_length,
            freeze_embeddings=freeze_embeddings,
            num_train_epochs=num_train_epochs,
            learning_rate=learning_rate,
            per_device_train_batch_size=per_device_train_batch_size,
            weight_decay=weight_decay,
            warmup_steps=warmup_steps,
            **training_arguments,
        )

    def fit(self, context: FitContext) -> FitResult:
        for module in ("transformers", "accelerate"):
            if find_spec(module) is None:
                raise self.missing_library(module)
        settings = dict(self.parameters)
        columns = text_columns(context.train.x, settings.pop("text"))

        from foldstack.models.fine_tuning import fine_tune

        return FitResult(fine_tune(context, self.pretrained, columns, **settings))

    def space(self, trial: Any) -> dict[str, Any]:
        rate = self.parameters["learning_rate"]
        return {
            "learning_rate": trial.suggest_float("learning_rate", rate / 3, rate * 3, log=True),
            "num_train_epochs": trial.suggest_int("num_train_epochs", 2, 5),
            "weight_decay": trial.suggest_float("weight_decay", 0.0, 0.1, step=0.01),
        }

    def describe(self) -> dict[str, Any]:
        return self.pretrained.describe() | self.parameters


@stored_as("transformer")
@dataclass(frozen=True)
class FittedTransformer(Fitted):
    files: dict[str, bytes]  # the configuration and tokenizer, as `save_pretrained` wrote them
    max_length: int
    columns: list[str]
    weights: dict[str, np.ndarray]  # in float16; all predictions come from these, so the saved model reproduces them
    n_classes: int
    device: str = "cpu"

    def on_device(self, device: str) -> Self:
        return replace(self, device=device)

    def predict(self, x: Any) -> np.ndarray:
        from foldstack.models.fine_tuning import predict_outputs

        outputs = predict_outputs(self, x[self.columns])
        return probabilities(outputs, self.n_classes) if self.n_classes else outputs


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


def disable_hub_extras() -> None:
    """Hugging Face's libraries read these as they are imported. The second would ask the Hub to convert a model."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="1")


class Architecture(NamedTuple):
    layers: int
    width: int
    vocabulary: int

    @property
    def encoder_weights(self) -> int:
        return 12 * self.layers * self.width**2

    @property
    def all_weights(self) -> int:
        return self.encoder_weights + self.vocabulary * self.width


BASE_ARCHITECTURE = Architecture(12, 768, 250_000)  # assumed where config.json does not say
CONFIG_KEYS = (("num_hidden_layers", "n_layers", "n_layer"), ("hidden_size", "dim", "n_embd"), ("vocab_size",))


@dataclass(frozen=True)
class Pretrained:
    """Where a pretrained model is, and how large."""

    name: str  # as the script has it
    folder: Path | None  # None for a model on the Hub

    @classmethod
    def named(cls, name: str) -> "Pretrained":
        """A relative path starts at the competition's folder, wherever the script is run from."""
        path = find_folder().root / Path(name).expanduser()
        return cls(name, path if path.is_dir() else None)

    @property
    def source(self) -> str:
        return str(self.folder or self.name)

    def describe(self) -> dict[str, Any]:
        """Other weights in the same folder make another result."""
        if self.folder is None:
            return {"pretrained": self.name}
        files = [stamp(path)[:3] for path in sorted(self.folder.iterdir()) if path.is_file()]
        return {"pretrained": self.name, "pretrained_files": digest(files)}

    @cached_property
    def architecture(self) -> Architecture:
        """For cost estimates only. If the model cannot be had, it is the fit that says so."""
        config = {}
        with suppress(Exception):
            config = json.loads(self._config_file().read_bytes())
        sizes = []
        for keys, assumed in zip(CONFIG_KEYS, BASE_ARCHITECTURE, strict=True):
            sizes.append(next((config[key] for key in keys if key in config), assumed))
        return Architecture(*sizes)

    def _config_file(self) -> Path:
        if self.folder:
            return self.folder / "config.json"
        disable_hub_extras()
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        return Path(str(try_to_load_from_cache(self.name, "config.json") or hf_hub_download(self.name, "config.json")))
