"""The meta-model over the saved predictions: its search, its nested score and the submission."""

from foldstack.stacking.planning import estimate_seconds, quick_blend
from foldstack.stacking.space import Family

__all__ = ["Family", "estimate_seconds", "quick_blend"]
