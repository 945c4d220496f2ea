"""One fold of a transformer, on Hugging Face's Trainer."""

import gc
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from foldstack.core.errors import InputError, suggestion
from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, Fitted
from foldstack.models.links import chances
from foldstack.models.pretrained import Pretrained, quieten_hub

quieten_hub()
import transformers  # noqa: E402

transformers.logging.set_verbosity_error()  # every fold would warn that the new head is untrained
transformers.logging.disable_progress_bar()

Tokens = dict[str, np.ndarray]
TOKENS_PER_BATCH = 2048  # in prediction
ROWS_PER_CALL = 2000  # to the tokenizer, whose lists of Python integers are large


def fine_tune(
    lesson: FitContext,
    pretrained: Pretrained,
    columns: list[str],
    max_length: int,
    freeze_embeddings: bool,
    **training_arguments: Any,
) -> Fitted:
    if lesson.device != "cpu" and not torch.cuda.is_available():
        raise InputError(f"torch {torch.__version__} cannot use the GPU. Install a CUDA build, or leave out --device.")
    torch.set_num_threads(lesson.threads)
    y = lesson.train.y.reshape(len(lesson.train.y), -1)
    centre, spread = (0.0, 1.0) if lesson.classes else (y.mean(axis=0), y.std(axis=0) + 1e-12)
    weights = np.ones(len(y)) if lesson.train.weights is None else lesson.train.weights
    labels = np.column_stack([(y - centre) / spread, weights]).astype(np.float32)

    with TemporaryDirectory() as unused:  # the Trainer wants a folder even when it saves nothing
        arguments = _arguments(lesson, unused, training_arguments)
        transformers.set_seed(arguments.seed)  # for the new head
        network, reader = _load(pretrained, lesson.classes if lesson.classes > 2 else y.shape[1], max_length)
        network.get_input_embeddings().requires_grad_(not freeze_embeddings)
        rows = list(zip(reader.tokens(lesson.train.x[columns]), labels, strict=True))
        _Trainer(lesson, network, arguments, partial(_collate, reader), rows).train()
    halved = {name: _halved(tensor) for name, tensor in network.state_dict().items()}
    fitted = _TransformerFit(reader, columns, halved, lesson.classes, centre, spread, lesson.device)
    del network
    _release_memory()
    return fitted


def _arguments(lesson: FitContext, folder: str, given: dict[str, Any]) -> Any:
    known = [field.name for field in fields(transformers.TrainingArguments)]
    for name in given.keys() - known:
        raise InputError(f"transformers.TrainingArguments has no {name!r}.{suggestion(name, known)}")
    on_gpu = lesson.device != "cpu"
    has_bf16 = on_gpu and torch.cuda.get_device_capability()[0] >= 8
    precision = {} if given.keys() & {"bf16", "fp16"} else {"bf16": has_bf16, "fp16": on_gpu and not has_bf16}
    usual: dict[str, Any] = {"seed": lesson.seed, "report_to": "none", "dataloader_pin_memory": on_gpu, **precision}
    fixed: dict[str, Any] = {
        "output_dir": folder,
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
    }
    fixed |= {"use_cpu": not on_gpu, "remove_unused_columns": False}
    return transformers.TrainingArguments(**usual | given | fixed)


def _load(pretrained: Pretrained, outputs: int, max_length: int) -> tuple[Any, "_Reader"]:
    try:
        reader = _shared_reader(pretrained.source, outputs, max_length)
        return transformers.AutoModelForSequenceClassification.from_pretrained(
            pretrained.source, config=reader.config, dtype=torch.float32, ignore_mismatched_sizes=True
        ), reader
    except (OSError, ValueError) as fault:
        raise InputError(
            f"The pretrained model {pretrained.name!r} could not be loaded: {str(fault).splitlines()[0]} "
            "Give a name on the Hugging Face Hub or, with no network, a folder that save_pretrained wrote."
        ) from None


def _halved(tensor: torch.Tensor) -> np.ndarray:
    """All predictions come from these rounded weights, so that what is kept reproduces them."""
    return np.asarray((tensor.half() if tensor.is_floating_point() else tensor).cpu().numpy())


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()  # the card's next job may be another library's


class _Reader:
    """A model's tokenizer and configuration. It tokenises each text once."""

    def __init__(self, source: str, max_length: int, **config: Any) -> None:
        self.config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **config)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        self.tokenizer.padding_side = "right"  # or a token's position would depend on the other rows
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.config.pad_token_id = self.tokenizer.pad_token_id
        positions = getattr(self.config, "max_position_embeddings", 0)
        room = positions - 2 if positions > 0 else sys.maxsize  # RoBERTa's positions start at 2
        self.max_length = min(max_length, self.tokenizer.model_max_length, room)
        self._known: dict[tuple[str, ...], Tokens] = {}

    def tokens(self, texts: pd.DataFrame) -> list[Tokens]:
        # A blank becomes a space, since some tokenizers would make no token of it.
        rows = list(texts.astype("string").fillna(" ").itertuples(index=False, name=None))
        new = [row for row in dict.fromkeys(rows) if row not in self._known]
        for start in range(0, len(new), ROWS_PER_CALL):
            some = new[start : start + ROWS_PER_CALL]
            found = self.tokenizer(*map(list, zip(*some, strict=True)), truncation=True, max_length=self.max_length)
            for place, row in enumerate(some):
                self._known[row] = {name: np.array(values[place], np.int32) for name, values in found.items()}
        return [self._known[row] for row in rows]

    def padded(self, rows: list[Tokens]) -> dict[str, torch.Tensor]:
        lengths = np.array([len(row["input_ids"]) for row in rows])
        is_token, batch = np.arange(lengths.max()) < lengths[:, None], {}
        for name in rows[0]:
            batch[name] = np.full(is_token.shape, self.config.pad_token_id if name == "input_ids" else 0)
            batch[name][is_token] = np.concatenate([row[name] for row in rows])
        return {name: torch.from_numpy(values) for name, values in batch.items()}

    def __reduce__(self) -> tuple[Callable[..., "_Reader"], tuple[Any, ...]]:
        """Kept as the library's own files, which other versions of it can read, with no network."""
        with TemporaryDirectory() as folder:
            self.config.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
            files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
        return _reader_from, (files, self.max_length)


def _reader_from(files: dict[str, bytes], max_length: int) -> _Reader:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return _Reader(folder, max_length)


@lru_cache(maxsize=1)
def _shared_reader(source: str, outputs: int, max_length: int) -> _Reader:
    """The folds that one worker trains share their tokens."""
    return _Reader(source, max_length, num_labels=outputs, problem_type=None)


def _collate(reader: _Reader, rows: list[tuple[Tokens, np.ndarray]]) -> dict[str, torch.Tensor]:
    tokens, labels = zip(*rows, strict=True)
    return reader.padded(list(tokens)) | {"labels": torch.from_numpy(np.stack(labels))}


class _Trainer(transformers.Trainer):
    """With the competition's loss. The last column of the labels is the row's weight."""

    def __init__(self, lesson: FitContext, network: Any, arguments: Any, collate: Any, rows: Any) -> None:
        super().__init__(network, arguments, collate, rows, callbacks=[_Progress(lesson.tell)])
        self.remove_callback(transformers.PrinterCallback)
        self.model_accepts_loss_kwargs = False  # so that it averages over accumulated batches itself
        self.lesson = lesson

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        labels = inputs.pop("labels")
        scores, y, weights = model(**inputs).logits.float(), labels[:, :-1], labels[:, -1:]
        if self.lesson.classes > 2:
            losses = functional.cross_entropy(scores, y[:, 0].long(), reduction="none")[:, None]
        elif self.lesson.classes:
            losses = functional.binary_cross_entropy_with_logits(scores, y, reduction="none")
        else:
            losses = (scores - y).abs() if self.lesson.loss is Loss.ABSOLUTE else (scores - y) ** 2
        return (losses * weights).mean()


class _Progress(transformers.TrainerCallback):
    def __init__(self, tell: Callable[[str], None]) -> None:
        self.tell = tell
        self.told = ""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        note = f"epoch {math.ceil(state.epoch)}/{state.num_train_epochs} {state.global_step / state.max_steps:.0%}"
        if note != self.told:
            self.told = note
            self.tell(note)


@dataclass
class _TransformerFit(Fitted):
    reader: _Reader
    columns: list[str]
    weights: dict[str, np.ndarray]
    classes: int
    centre: Any
    spread: Any
    device: str

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"device": "cpu"}  # whoever loads it may have no GPU

    def predict(self, x: Any) -> np.ndarray:
        scores = self._scores(self.reader.tokens(x[self.columns]))
        _release_memory()
        return chances(scores, self.classes) if self.classes else scores * self.spread + self.centre

    def _scores(self, rows: list[Tokens]) -> np.ndarray:
        """On a CPU in float64, so that a row's prediction does not depend on the rows beside it."""
        config = self.reader.config
        architecture: Any = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
        network = architecture.from_pretrained(
            None,
            config=config,
            state_dict={name: torch.from_numpy(values) for name, values in self.weights.items()},
            dtype=torch.float32,
        )
        network.to(self.device, torch.float64 if self.device == "cpu" else torch.float32)
        lengths = np.array([len(row["input_ids"]) for row in rows])
        waiting, scores = np.argsort(-lengths, kind="stable"), np.empty((len(rows), config.num_labels))
        with torch.inference_mode():
            while len(waiting):
                chosen, waiting = np.split(waiting, [max(1, TOKENS_PER_BATCH // lengths[waiting[0]])])
                batch = self.reader.padded([rows[row] for row in chosen])
                scores[chosen] = network(**{name: part.to(self.device) for name, part in batch.items()}).logits.cpu()
        return scores
