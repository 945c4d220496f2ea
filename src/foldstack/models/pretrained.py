"""Where a pretrained model is, and how large, told without importing torch."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from foldstack.core.files import digest, stamp
from foldstack.core.scripts import find_folder


def quieten_hub() -> None:
    """Hugging Face's libraries read these as they are imported. The second would ask the Hub to convert a model."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="1")


class Shape(NamedTuple):
    layers: int
    width: int
    vocabulary: int

    @property
    def body(self) -> int:
        return 12 * self.layers * self.width**2

    @property
    def weights(self) -> int:
        return self.body + self.vocabulary * self.width


BASE_SIZE = Shape(12, 768, 250_000)
CONFIG_KEYS = (("num_hidden_layers", "n_layers", "n_layer"), ("hidden_size", "dim", "n_embd"), ("vocab_size",))


@dataclass(frozen=True)
class Pretrained:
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
    def shape(self) -> Shape:
        """For estimates only. If the model cannot be had, it is the fit that says so."""
        config = {}
        with suppress(Exception):
            config = json.loads(self._config_file().read_bytes())
        sizes = zip(CONFIG_KEYS, BASE_SIZE, strict=True)
        return Shape(*(next((config[key] for key in keys if key in config), usual) for keys, usual in sizes))

    def _config_file(self) -> Path:
        if self.folder:
            return self.folder / "config.json"
        quieten_hub()
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        return Path(str(try_to_load_from_cache(self.name, "config.json") or hf_hub_download(self.name, "config.json")))
