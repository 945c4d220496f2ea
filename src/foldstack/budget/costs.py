"""What each model family costs in time and memory.

The estimates are rough, and the planner corrects them by what it measures. Times are for one fold on one core.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import ClassVar, Generic, TypeVar

import numpy as np

from foldstack import models
from foldstack.models import FoldSize, Model
from foldstack.models.booster import Booster
from foldstack.models.forecasters import LocalForecaster
from foldstack.models.local_gaussian_process import BATCH_CANDIDATES, MAX_REGION_SIZE, OVERLAP
from foldstack.models.sklearn import Forest

Family = TypeVar("Family", bound=Model)
Costs = TypeVar("Costs", bound=type["CostModel"])
_registry: dict[type, type["CostModel"]] = {}


class CostModel(Generic[Family]):
    """The planner's estimates for one model. These defaults serve any family that registers none of its own.

    Attributes:
        is_booster: More effort means a lower learning rate, and more threads shorten a fit.
        interruptible: Its iterations are short, so a deadline stops it in good time.
        varies_with_seed: Another seed gives another model, which may be worth training.
        thread_invariant: Its result does not depend on the number of threads, so it may be given idle cores.
    """

    is_booster: ClassVar[bool] = False
    interruptible: ClassVar[bool] = False
    varies_with_seed: ClassVar[bool] = True
    thread_invariant: ClassVar[bool] = False

    START_SECONDS: ClassVar[float] = 0.1
    CELL_SECONDS: ClassVar[float] = 1e-6  # per row and column
    CELL_BYTES = 12.0  # three copies in float32
    PREDICT_SHARE = 0.2

    def __init__(self, model: Family) -> None:
        self.model = model

    def seconds(self, size: FoldSize) -> float:
        """How long one fold takes."""
        return self.START_SECONDS + self.CELL_SECONDS * size.rows * size.columns

    def memory(self, size: FoldSize) -> float:
        """How many bytes one fold needs."""
        cells_per_row = size.columns + 2 * size.sparse_entries + 2 * size.outputs
        return self.CELL_BYTES * (size.rows + size.predicted_rows) * cells_per_row

    def predict_share(self, size: FoldSize) -> float:
        """How long a fold's predictions take, as a share of its fit."""
        return self.PREDICT_SHARE

    def with_effort(self, effort: float) -> Family:
        """A model that is about `effort` times as costly, or as near to that as still makes sense."""
        return self.model


def costs_of(*families: type[Model]) -> Callable[[Costs], Costs]:
    """A class decorator that registers a `CostModel` subclass for these families and their subclasses."""

    def register(costs: Costs) -> Costs:
        _registry.update(dict.fromkeys(families, costs))
        return costs

    return register


def cost_model(model: Model) -> CostModel[Model]:
    """The estimates of the model's nearest class that has any."""
    costs = next((_registry[family] for family in type(model).__mro__ if family in _registry), CostModel)
    return costs(model)


def two_digits(value: float) -> float:
    """Rounded, so that a derived setting reads well."""
    return float(f"{value:.2g}")


@costs_of(LocalForecaster)
class LocalForecasterCosts(CostModel):
    varies_with_seed = False
    START_SECONDS, CELL_SECONDS = 0.02, 1e-8


class BoosterCosts(CostModel[Booster]):
    is_booster = True
    interruptible = True

    MIN_RATE = 0.008  # a lower learning rate gains nothing
    MAX_RATE: ClassVar[float] = 0.3
    USUAL_LEAVES = 32
    BINNING_CELL_SECONDS, BINNING_COLUMN_SECONDS = 7e-8, 6e-4

    def predict_share(self, size: FoldSize) -> float:
        """A test set larger than train can take as long as the fit did."""
        return self.PREDICT_SHARE + 0.45 * max(0, size.predicted_rows / size.rows - 0.8)

    def with_effort(self, effort: float) -> Booster:
        rate = self.model.learning_rate
        new_rate = float(np.clip(rate / effort, min(rate, self.MIN_RATE), max(rate, self.MAX_RATE)))
        if new_rate == rate:
            return self.model
        changes = {"learning_rate": two_digits(new_rate)}
        limit_name = self.model.names.rounds
        if limit_name in self.model.settings or not self.model.iterative:  # or the limit would cut a slower fit short
            changes = {limit_name: math.ceil(self.model.max_rounds * rate / new_rate)} | changes
        return self.model.changed(**changes)

    @property
    def leaves(self) -> float:
        """In a tree. A depth of 0 or -1 means no limit."""
        settings = self.model.settings
        depth = settings.get("max_depth", 0)
        return float(settings.get("num_leaves") or (2**depth if depth > 0 else self.USUAL_LEAVES))

    def rounds(self, size: FoldSize) -> float:
        """More rows support more rounds, and so do small trees and features that leave more to be learned."""
        if not self.model.iterative:
            return self.model.max_rounds
        rounds_at_rate_one = (5 + 0.25 * size.rows ** (1 / 3)) * (self.USUAL_LEAVES / self.leaves) ** 0.7
        if not self.model.view.is_encoded:
            rounds_at_rate_one *= 1.4
        return float(min(self.model.max_rounds, self.model.patience + rounds_at_rate_one / self.model.learning_rate))

    def total_seconds(self, size: FoldSize, columns: float, tree_seconds: float) -> float:
        binning = columns * (self.BINNING_CELL_SECONDS * size.rows + self.BINNING_COLUMN_SECONDS)
        return float(binning + self.rounds(size) * size.outputs * tree_seconds)


@costs_of(models.LightGBM)
class LightGBMCosts(BoosterCosts):
    thread_invariant = True

    BUNDLED_SHARE = 0.85  # of the columns that are nearly always 0; LightGBM bundles them and skips zeros
    ROW_SECONDS, HISTOGRAM_CELL_SECONDS, PREDICTION_SECONDS = 35e-9, 0.9e-9, 9e-9  # the last two per level
    LEAF_SECONDS, LEAF_COLUMN_SECONDS = 6e-6, 1.6e-6

    def seconds(self, size: FoldSize) -> float:
        leaves = self.model.settings.get("num_leaves", 31)
        depth = np.log2(leaves)
        columns = size.columns - int(self.BUNDLED_SHARE * size.rare_columns)
        sampled = columns * self.model.settings.get("feature_fraction", 1)
        histograms = size.rows * (self.ROW_SECONDS + self.HISTOGRAM_CELL_SECONDS * sampled * depth)
        splits = leaves * (self.LEAF_SECONDS + self.LEAF_COLUMN_SECONDS * sampled)
        predictions = self.PREDICTION_SECONDS * size.predicted_rows * depth
        return self.total_seconds(size, columns, histograms + splits + predictions)


@costs_of(models.XGBoost)
class XGBoostCosts(BoosterCosts):
    ROW_SECONDS, HISTOGRAM_CELL_SECONDS, PREDICTION_SECONDS = 50e-9, 0.5e-9, 4e-9  # the last two per level
    LEAF_SECONDS, LEAF_COLUMN_SECONDS = 4e-6, 2e-6
    ROWS_PER_LEAF = 100
    UNLIMITED_DEPTH = 8

    def seconds(self, size: FoldSize) -> float:
        depth = self.model.settings.get("max_depth", 6) or self.UNLIMITED_DEPTH
        leaves = min(2**depth, size.rows / self.ROWS_PER_LEAF)
        sampled = size.columns * self.model.settings.get("colsample_bytree", 1)
        histograms = size.rows * (self.ROW_SECONDS + self.HISTOGRAM_CELL_SECONDS * size.columns * depth)
        splits = leaves * (self.LEAF_SECONDS + self.LEAF_COLUMN_SECONDS * sampled)
        predictions = self.PREDICTION_SECONDS * size.predicted_rows * depth
        return self.total_seconds(size, size.columns, histograms + splits + predictions)


@costs_of(models.CatBoost)
class CatBoostCosts(BoosterCosts):
    thread_invariant = True

    MAX_RATE = 0.4
    ROW_SECONDS, HISTOGRAM_CELL_SECONDS = 90e-9, 1.5e-9  # the second per level
    LEAF_COLUMN_SECONDS, MULTICLASS_LEAF_COLUMN_SECONDS = 4e-7, 1.5e-6

    def rounds(self, size: FoldSize) -> float:
        """Symmetric trees learn less each."""
        return min(self.model.max_rounds, 2 * super().rounds(size))

    def seconds(self, size: FoldSize) -> float:
        depth = self.model.settings.get("depth", 6)
        sampled = size.columns * self.model.settings.get("rsm", 1)
        histograms = size.rows * (self.ROW_SECONDS + self.HISTOGRAM_CELL_SECONDS * sampled * depth)
        histograms /= size.outputs**0.4  # the classes share one tree
        per_leaf = self.LEAF_COLUMN_SECONDS if size.outputs == 1 else self.MULTICLASS_LEAF_COLUMN_SECONDS
        return self.START_SECONDS + self.total_seconds(size, size.columns, histograms + 2**depth * sampled * per_leaf)


@costs_of(models.Linear)
class LinearCosts(CostModel):
    varies_with_seed = False

    START_SECONDS, CELL_SECONDS = 0.02, 1.2e-7
    SPARSE_START_SECONDS, ENTRY_SECONDS = 0.05, 2e-7

    def seconds(self, size: FoldSize) -> float:
        if size.sparse_entries:  # one fit per class
            entries = size.rows * (size.sparse_entries + size.columns / 3 + 20)
            return self.SPARSE_START_SECONDS + self.ENTRY_SECONDS * entries * size.outputs
        return float(self.START_SECONDS + self.CELL_SECONDS * size.rows * size.columns * size.outputs**0.5)


@costs_of(models.MLP)
class MLPCosts(CostModel[models.MLP]):
    interruptible = True

    ROW_WEIGHT_SECONDS, ROW_UNIT_SECONDS = 8e-11, 2e-9
    UPDATE_SECONDS, UPDATE_WEIGHT_SECONDS = 8e-5, 2e-9
    CELL_SECONDS = 2e-8
    MUON_SECONDS = 2.5e-10  # per weight and unit of the matrix's shorter side
    WIDTH_STEP = 16

    def seconds(self, size: FoldSize) -> float:
        sizes = (size.columns, *self.model.parameters["hidden"], size.outputs)
        weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
        batch_size, updates = self.model.schedule(size.rows)
        per_row = self.ROW_WEIGHT_SECONDS * weights + self.ROW_UNIT_SECONDS * sum(sizes)
        per_update = self.UPDATE_SECONDS + self.UPDATE_WEIGHT_SECONDS * weights + batch_size * per_row
        if self.model.optimiser == "muon":
            per_update += self.MUON_SECONDS * sum(a * b * min(a, b) for a, b in pairwise(sizes[:-1]))
        predictions = (size.rows + size.predicted_rows) * per_row
        return float(updates * per_update + predictions + self.CELL_SECONDS * size.rows * size.columns)

    def with_effort(self, effort: float) -> models.MLP:
        """Effort goes half into width and half into epochs."""
        if effort == 1:
            return self.model
        widening, step = float(np.clip(effort ** (1 / 3), 0.25, 3)), self.WIDTH_STEP
        hidden = tuple(step * max(1, round(width * widening / step)) for width in self.model.parameters["hidden"])
        epochs = max(2, round(self.model.parameters["epochs"] * min(effort**0.5, 4)))
        return self.model.changed(hidden=hidden, epochs=epochs)


@costs_of(models.GaussianProcess)
class GaussianProcessCosts(CostModel):
    PAIR_SECONDS, PAIR_COLUMN_SECONDS = 8e-9, 4e-11
    INVERSION_SECONDS, GRAM_SECONDS = 3e-11, 2e-11  # per triple of rows
    PAIR_BYTES = 40

    def seconds(self, size: FoldSize) -> float:
        parameters = self.model.parameters
        centres, batch = min(size.rows, parameters["centres"]), min(size.rows, parameters["batch_size"])
        per_pair = self.PAIR_SECONDS + self.PAIR_COLUMN_SECONDS * (size.columns + size.outputs)
        learning = parameters["updates"] * batch**2 * (3 * per_pair + self.INVERSION_SECONDS * batch)
        kernels = centres * (size.rows + 1.5 * size.predicted_rows) * per_pair
        return float(learning + kernels + self.GRAM_SECONDS * centres**2 * size.rows)

    def memory(self, size: FoldSize) -> float:
        return float(super().memory(size) + self.PAIR_BYTES * min(size.rows, self.model.parameters["centres"]) ** 2)

    def with_effort(self, effort: float) -> Model:
        if effort == 1:
            return self.model
        centres = round(self.model.parameters["centres"] * np.clip(effort**0.6, 0.2, 3), -1)
        updates = round(self.model.parameters["updates"] * np.clip(effort**0.7, 0.4, 6))
        return self.model.changed(updates=updates, centres=max(10, int(centres)))


@costs_of(models.LocalGaussianProcess)
class LocalGaussianProcessCosts(CostModel[models.LocalGaussianProcess]):
    PAIR_SECONDS, PAIR_COLUMN_SECONDS = 6e-9, 4e-11
    INVERSION_SECONDS, FACTORISATION_SECONDS = 3e-11, 5e-12  # per triple of rows
    CANDIDATE_CELL_SECONDS, CENTRE_COLUMN_SECONDS = 1e-9, 6e-11

    def seconds(self, size: FoldSize) -> float:
        parameters = self.model.parameters
        batch, usual_size = min(size.rows, parameters["batch_size"]), parameters["region_rows"]
        per_pair = self.PAIR_SECONDS + self.PAIR_COLUMN_SECONDS * (size.columns + size.outputs)
        per_update = batch**2 * (3 * per_pair + self.INVERSION_SECONDS * batch)
        per_update += self.CANDIDATE_CELL_SECONDS * min(size.rows, BATCH_CANDIDATES) * size.columns
        is_divided = size.rows > MAX_REGION_SIZE * usual_size
        region, regions = (usual_size, OVERLAP * size.rows / usual_size) if is_divided else (size.rows, 1)
        solving = regions * region**2 * (per_pair + self.FACTORISATION_SECONDS * region)
        assigning = (size.rows + size.predicted_rows) * regions * self.CENTRE_COLUMN_SECONDS * (size.columns + 30)
        predicting = 3 * size.predicted_rows * region * per_pair
        return float(self.model.updates(size.rows) * per_update + solving + assigning + predicting)

    def with_effort(self, effort: float) -> models.LocalGaussianProcess:
        if effort == 1:
            return self.model
        region_rows = round(self.model.parameters["region_rows"] * np.clip(effort**0.7, 0.3, 2.5), -1)
        return self.model.changed(region_rows=max(10, int(region_rows)))


class ForestCosts(CostModel[Forest]):
    SPLIT_SECONDS: ClassVar[float]  # per row, column and level of a tree
    TREE_SECONDS, PREDICTION_SECONDS = 8e-4, 1e-8
    MAX_NODES, NODE_BYTES, COPIES = 20_000, 64, 3
    FEWEST_TREES, MOST_TREES = 30, 300

    @property
    def trees(self) -> int:
        return int(self.model.parameters.get("n_estimators", 100))

    def seconds(self, size: FoldSize) -> float:
        share = self.model.parameters.get("max_features", "sqrt")
        sampled = size.columns * share if isinstance(share, float) else size.columns**0.5
        per_level = size.rows * (sampled + 2) * self.SPLIT_SECONDS + self.PREDICTION_SECONDS * size.predicted_rows
        return float(self.trees * (self.TREE_SECONDS + per_level * np.log2(size.rows + 1)))

    def memory(self, size: FoldSize) -> float:
        nodes = self.trees * min(size.rows, self.MAX_NODES)
        return super().memory(size) + self.COPIES * nodes * (self.NODE_BYTES + 8 * size.outputs)

    def with_effort(self, effort: float) -> Forest:
        fewest, most = min(self.trees, self.FEWEST_TREES), max(self.trees, self.MOST_TREES)
        return self.model.changed(n_estimators=int(np.clip(self.trees * effort, fewest, most)))


@costs_of(models.ExtraTrees)
class ExtraTreesCosts(ForestCosts):
    SPLIT_SECONDS = 7e-9


@costs_of(models.RandomForest)
class RandomForestCosts(ForestCosts):
    SPLIT_SECONDS = 2.2e-8


@costs_of(models.KNN)
class KNNCosts(CostModel):
    varies_with_seed = False

    START_SECONDS, PAIR_SECONDS, PAIR_COLUMN_SECONDS = 0.05, 2e-9, 6e-11

    def seconds(self, size: FoldSize) -> float:
        per_pair = self.PAIR_SECONDS + self.PAIR_COLUMN_SECONDS * size.columns
        return self.START_SECONDS + size.rows * size.predicted_rows * per_pair


@costs_of(models.SVM)
class SVMCosts(CostModel):
    varies_with_seed = False

    START_SECONDS, PAIR_SECONDS, PAIR_COLUMN_SECONDS = 0.02, 2e-8, 3e-10

    def seconds(self, size: FoldSize) -> float:
        per_pair = self.PAIR_SECONDS + self.PAIR_COLUMN_SECONDS * size.columns
        return self.START_SECONDS + size.rows * (size.rows + size.predicted_rows) * per_pair


@costs_of(models.GradientBoosting)
class GradientBoostingCosts(CostModel):
    TREE_SECONDS, CELL_SECONDS = 2e-3, 6e-9

    def seconds(self, size: FoldSize) -> float:
        trees = self.model.parameters.get("max_iter", 100) * size.outputs
        return float(trees * (self.TREE_SECONDS + self.CELL_SECONDS * size.rows * size.columns))


@costs_of(models.Tree)
class TreeCosts(CostModel):
    varies_with_seed = False

    START_SECONDS, CELL_SECONDS = 0.01, 4e-7


@costs_of(models.AdaBoost)
class AdaBoostCosts(CostModel):
    TREE_SECONDS, CELL_SECONDS = 2e-3, 4e-8

    def seconds(self, size: FoldSize) -> float:
        trees = self.model.parameters.get("n_estimators", 50)
        return float(trees * (self.TREE_SECONDS + self.CELL_SECONDS * size.rows * size.columns))


@costs_of(models.Transformer)
class TransformerCosts(CostModel[models.Transformer]):
    BYTES_PER_TOKEN, SPECIAL_TOKENS = 3.5, 8
    PADDING = 1.6  # a batch is as long as its longest row
    TRAINING_FLOPS, PREDICTION_FLOPS = 6, 4  # per weight and token; predicting takes 2, but in float64 on a CPU
    CORE_FLOPS, GPU_FLOPS = 7e10, 2e13  # per second, sustained in training by one core and by a modest GPU
    START_SECONDS, LOADING_SECONDS = 5, 3e-8  # the second per weight
    GPU_UPDATE_SECONDS, GPU_LAYER_SECONDS = 0.004, 0.002
    CORE_LAYER_SECONDS, CORE_WEIGHT_SECONDS = 0.005, 4e-9  # per update
    TORCH_BYTES, CUDA_BYTES = 0.7e9, 1.5e9
    OPTIMISER_BYTES = 14  # per trained weight: a gradient, two moments and temporaries
    ACTIVATION_BYTES = 90  # per token, layer and unit of width

    def seconds(self, size: FoldSize) -> float:
        architecture, parameters = self.model.pretrained.architecture, self.model.parameters
        trained_rows = parameters["num_train_epochs"] * size.rows
        updates = trained_rows / parameters["per_device_train_batch_size"]
        passes = self.TRAINING_FLOPS * self.PADDING * trained_rows + self.PREDICTION_FLOPS * size.predicted_rows
        flops = architecture.encoder_weights * self.tokens(size) * passes
        start_up = self.START_SECONDS + self.LOADING_SECONDS * architecture.all_weights
        if size.on_gpu:
            per_update = self.GPU_UPDATE_SECONDS + self.GPU_LAYER_SECONDS * architecture.layers
            return float(start_up + flops / self.GPU_FLOPS + updates * per_update)
        per_update = self.CORE_LAYER_SECONDS * architecture.layers + self.CORE_WEIGHT_SECONDS * self.trained_weights
        return float(start_up + flops / self.CORE_FLOPS + updates * per_update)

    def memory(self, size: FoldSize) -> float:
        architecture, parameters = self.model.pretrained.architecture, self.model.parameters
        fixed = self.TORCH_BYTES + 8 * self.tokens(size) * (size.rows + size.predicted_rows)
        if size.on_gpu:
            return fixed + self.CUDA_BYTES + 8 * architecture.all_weights
        longest_row = min(parameters["max_length"], 2.5 * self.tokens(size))
        batch_tokens = parameters["per_device_train_batch_size"] * longest_row
        activations = self.ACTIVATION_BYTES * batch_tokens * architecture.layers * architecture.width
        training = 4 * architecture.all_weights + self.OPTIMISER_BYTES * self.trained_weights + activations
        predicting = 12 * architecture.all_weights  # in float32 and float64 at once
        return float(fixed + max(training, predicting))

    def tokens(self, size: FoldSize) -> float:
        """In a typical row."""
        return float(
            min(self.model.parameters["max_length"], self.SPECIAL_TOKENS + size.text_bytes / self.BYTES_PER_TOKEN)
        )

    @property
    def trained_weights(self) -> int:
        architecture = self.model.pretrained.architecture
        return architecture.encoder_weights if self.model.parameters["freeze_embeddings"] else architecture.all_weights
