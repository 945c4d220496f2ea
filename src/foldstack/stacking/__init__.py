"""The meta-model over the saved predictions: its search, its nested score and the submission."""

from foldstack.stacking.families import Family, MeanBlend
from foldstack.stacking.linear import quick_blend
from foldstack.stacking.meta_model import Blend, MetaModel

__all__ = ["Blend", "Family", "MeanBlend", "MetaModel", "quick_blend"]
