"""The stack as it is kept: enough to turn the models' predictions for any rows into a submission."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldstack.stacking.batches import Batch, Blend, gather
from foldstack.stacking.passthrough import Passthrough
from foldstack.stacking.scales import Scale

CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class FittedStack:
    names: list[str]  # of all the models that it was offered
    needs: dict[str, str | None]  # those that it uses, with their fingerprints
    scale: Scale
    blend: Blend
    passthrough: Passthrough
    decision: Any
    postprocess: Callable[..., pd.DataFrame] | None

    def predict(self, predictions: dict[str, np.ndarray], rows: pd.DataFrame) -> np.ndarray:
        """Blended predictions, (rows, outputs). Each row's is independent of the others."""
        unused = np.zeros((len(rows), len(self.scale.centre)), dtype=np.float32)
        models = [np.asarray(predictions[name], np.float32) if name in self.needs else unused for name in self.names]
        chunks = np.array_split(np.arange(len(rows)), 1 + unused.size * len(models) // CHUNK_CELLS)
        encode = partial(self.passthrough.encode, rows)
        batches = (  # in float64, since a float32 product rounds a row according to its place in the batch
            Batch(self.scale, gather(self.scale, models, chunk).astype(float), partial(encode, chunk))
            for chunk in chunks
        )
        return np.vstack([self.scale.predictions(self.blend.apply(batch)) for batch in batches])
