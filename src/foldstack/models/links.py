"""From a model's raw scores to predictions."""

import numpy as np


def chances(scores: np.ndarray, classes: int) -> np.ndarray:
    """Softmax with more than two classes, else a sigmoid of each score."""
    if classes <= 2:
        return 1 / (1 + np.exp(-scores.clip(-30, 30)))
    powers = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    return powers / powers.sum(axis=1, keepdims=True)
