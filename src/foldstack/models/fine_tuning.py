"""Training and applying one fold of a transformer, with torch and Hugging Face's Trainer."""

import gc
import math
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from foldstack.core.errors import InputError, suggestion
from foldstack.core.file_log import not_recording
from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext
from foldstack.models.transformer import FittedTransformer, Pretrained, disable_hub_extras

disable_hub_extras()
import transformers  # noqa: E402

transformers.logging.set_verbosity_error()  # every fold would warn that the new classifier is untrained
transformers.logging.disable_progress_bar()

Tokens = dict[str, np.ndarray]
Files = tuple[tuple[str, bytes], ...]  # names and contents
TOKENS_PER_BATCH = 2048  # in prediction
ROWS_PER_CALL = 2000  # to the tokenizer, whose lists of Python integers are large
FIRST_BF16_GPU = 8  # Ampere's compute capability


def fine_tune(
    context: FitContext,
    pretrained: Pretrained,
    columns: list[str],
    max_length: int,
    freeze_embeddings: bool,
    **training_arguments: Any,
) -> FittedTransformer:
    if context.device != "cpu" and not torch.cuda.is_available():
        raise InputError(f"torch {torch.__version__} cannot use the GPU. Install a CUDA build, or leave out --device.")
    torch.set_num_threads(context.threads)
    train = context.train
    y = train.y.reshape(len(train.y), -1)
    row_weights = np.ones(len(y)) if train.weights is None else train.weights
    labels = np.column_stack([y, row_weights]).astype(np.float32)
    outputs = context.n_classes if context.n_classes > 2 else y.shape[1]

    with TemporaryDirectory() as unused:  # the Trainer wants a folder even when it saves nothing
        arguments = _training_arguments(context, unused, training_arguments)
        transformers.set_seed(arguments.seed)  # for the new classifier
        network, files = _load(pretrained, outputs)
        network.get_input_embeddings().requires_grad_(not freeze_embeddings)
        tokenizer = _tokenizer(files, max_length)
        rows = list(zip(tokenizer.tokenize(train.x[columns]), labels, strict=True))
        with not_recording():  # the Trainer lists its temporary folder, which is no input of the result
            _Trainer(context, network, arguments, partial(_collate, tokenizer), rows).train()
    weights = {name: _half_precision(tensor) for name, tensor in network.state_dict().items()}
    del network
    _release_memory()
    return FittedTransformer(dict(files), max_length, columns, weights, context.n_classes)


def predict_outputs(fitted: FittedTransformer, texts: pd.DataFrame) -> np.ndarray:
    """On a CPU in float64, so that a row's prediction does not depend on the rows beside it."""
    tokenizer = _tokenizer(tuple(fitted.files.items()), fitted.max_length)
    rows, config = tokenizer.tokenize(texts), tokenizer.config
    architecture: Any = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
    weights = {name: torch.from_numpy(values) for name, values in fitted.weights.items()}
    network = architecture.from_pretrained(None, config=config, state_dict=weights, dtype=torch.float32)
    network.to(fitted.device, torch.float64 if fitted.device == "cpu" else torch.float32)

    lengths = np.array([len(row["input_ids"]) for row in rows])
    remaining, outputs = np.argsort(-lengths, kind="stable"), np.empty((len(rows), config.num_labels))
    with torch.inference_mode():
        while len(remaining):
            batch_size = max(1, TOKENS_PER_BATCH // lengths[remaining[0]])
            batch, remaining = np.split(remaining, [batch_size])
            inputs = tokenizer.pad([rows[row] for row in batch])
            outputs[batch] = network(**{name: part.to(fitted.device) for name, part in inputs.items()}).logits.cpu()
    del network
    _release_memory()
    return outputs


def _training_arguments(context: FitContext, folder: str, given: dict[str, Any]) -> Any:
    known = [field.name for field in fields(transformers.TrainingArguments)]
    for name in given.keys() - known:
        raise InputError(f"transformers.TrainingArguments has no {name!r}.{suggestion(name, known)}")
    on_gpu = context.device != "cpu"
    defaults: dict[str, Any] = {"report_to": "none", "dataloader_pin_memory": on_gpu}
    if on_gpu and given.keys().isdisjoint({"bf16", "fp16"}):
        defaults["bf16" if torch.cuda.get_device_capability()[0] >= FIRST_BF16_GPU else "fp16"] = True
    fixed: dict[str, Any] = {
        "seed": context.seed_from(given.get("seed")),
        "output_dir": folder,
        "eval_strategy": "no",  # an epoch chosen on the validation fold would make its score optimistic
        "load_best_model_at_end": False,
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": not on_gpu,
        "remove_unused_columns": False,
    }
    return transformers.TrainingArguments(**defaults | given | fixed)


def _load(pretrained: Pretrained, outputs: int) -> tuple[Any, Files]:
    try:
        config, files = _config_and_files(pretrained.source, outputs)
        network = transformers.AutoModelForSequenceClassification.from_pretrained(
            pretrained.source, config=config, dtype=torch.float32, ignore_mismatched_sizes=True
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"The pretrained model {pretrained.name!r} could not be loaded: {str(error).splitlines()[0]} "
            "Give a name on the Hugging Face Hub or, with no network, a folder that save_pretrained wrote."
        ) from None
    return network, files


@lru_cache(maxsize=1)
def _config_and_files(source: str, outputs: int) -> tuple[Any, Files]:
    """The configuration and tokenizer as the library's own files, which its other versions read with no network."""
    config = transformers.AutoConfig.from_pretrained(
        source, trust_remote_code=False, num_labels=outputs, problem_type=None
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    config.pad_token_id = tokenizer.pad_token_id
    with not_recording(), TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return config, tuple(
            (path.name, path.read_bytes()) for path in sorted(Path(folder).iterdir()) if path.is_file()
        )


def _half_precision(tensor: torch.Tensor) -> np.ndarray:
    return np.asarray((tensor.half() if tensor.is_floating_point() else tensor).cpu().numpy())


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()  # the GPU's next job may be another library's


class _CachingTokenizer:
    """A model's tokenizer and configuration. It tokenises each text once."""

    def __init__(self, files: Files, max_length: int) -> None:
        with not_recording(), TemporaryDirectory() as folder:
            for name, content in files:
                Path(folder, Path(name).name).write_bytes(content)
            self.config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        positions = getattr(self.config, "max_position_embeddings", 0)
        has_absolute_positions = positions > 0 and getattr(self.config, "position_biased_input", True)  # not DeBERTa
        room = positions - 2 if has_absolute_positions else sys.maxsize  # RoBERTa's positions start at 2
        self.max_length = min(max_length, self._tokenizer.model_max_length, room)
        self._cache: dict[tuple[str, ...], Tokens] = {}

    def tokenize(self, texts: pd.DataFrame) -> list[Tokens]:
        # A blank becomes a space, since some tokenizers would make no token of it.
        rows = list(texts.astype("string").fillna(" ").itertuples(index=False, name=None))
        new_rows = [row for row in dict.fromkeys(rows) if row not in self._cache]
        for start in range(0, len(new_rows), ROWS_PER_CALL):
            batch = new_rows[start : start + ROWS_PER_CALL]
            columns = map(list, zip(*batch, strict=True))
            encoded = self._tokenizer(*columns, truncation=True, max_length=self.max_length)
            for index, row in enumerate(batch):
                self._cache[row] = {name: np.array(values[index], np.int32) for name, values in encoded.items()}
        return [self._cache[row] for row in rows]

    def pad(self, rows: list[Tokens]) -> dict[str, torch.Tensor]:
        """On the right, or a token's position would depend on the other rows."""
        lengths = np.array([len(row["input_ids"]) for row in rows])
        is_token, batch = np.arange(lengths.max()) < lengths[:, None], {}
        for name in rows[0]:
            batch[name] = np.full(is_token.shape, self.config.pad_token_id if name == "input_ids" else 0)
            batch[name][is_token] = np.concatenate([row[name] for row in rows])
        return {name: torch.from_numpy(values) for name, values in batch.items()}


_tokenizer = lru_cache(maxsize=1)(_CachingTokenizer)  # the folds that one worker trains share their tokens


def _collate(tokenizer: _CachingTokenizer, rows: list[tuple[Tokens, np.ndarray]]) -> dict[str, torch.Tensor]:
    tokens, labels = zip(*rows, strict=True)
    return tokenizer.pad(list(tokens)) | {"labels": torch.from_numpy(np.stack(labels))}


class _Trainer(transformers.Trainer):
    """With the competition's loss. The last column of the labels is the row's weight."""

    def __init__(self, context: FitContext, network: Any, arguments: Any, collate: Any, rows: Any) -> None:
        super().__init__(network, arguments, collate, rows, callbacks=[_ProgressCallback(context.report_progress)])
        self.remove_callback(transformers.PrinterCallback)
        self.model_accepts_loss_kwargs = False  # so that it averages over accumulated batches itself
        self.context = context

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        labels = inputs.pop("labels")
        outputs, y, weights = model(**inputs).logits.float(), labels[:, :-1], labels[:, -1:]
        smoothing = self.args.label_smoothing_factor
        if self.context.n_classes > 2:
            classes = y[:, 0].long()
            losses = functional.cross_entropy(outputs, classes, reduction="none", label_smoothing=smoothing)[:, None]
        elif self.context.n_classes:
            smoothed = y * (1 - smoothing) + smoothing / 2
            losses = functional.binary_cross_entropy_with_logits(outputs, smoothed, reduction="none")
        elif self.context.loss is Loss.QUANTILE:
            losses = torch.maximum(self.context.quantile * (y - outputs), (1 - self.context.quantile) * (outputs - y))
        elif self.context.loss is Loss.ABSOLUTE:
            losses = (outputs - y).abs()
        else:
            losses = (outputs - y) ** 2
        return (losses * weights).mean()


class _ProgressCallback(transformers.TrainerCallback):
    def __init__(self, report_progress: Callable[[str], None]) -> None:
        self.report_progress = report_progress
        self.last_note = ""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        note = f"epoch {math.ceil(state.epoch)}/{state.num_train_epochs} {state.global_step / state.max_steps:.0%}"
        if note != self.last_note:
            self.last_note = note
            self.report_progress(note)
