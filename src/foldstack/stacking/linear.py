"""The linear meta-model: logistic regression on logits, or ridge, by Newton's method.

All outputs share one weight per model. The leading models get more: each output may depart from their shared weights,
and their probabilities enter beside their logits, which corrects their calibration. Around one fit, each fold's loss is
close to a quadratic, so other settings and other sets of folds cost one small solve and no pass over the rows.
`benchmarks/meta_models.py` compares it with scikit-learn's solvers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.serialization import stored_as
from foldstack.folds.folds import Folds
from foldstack.stacking.inputs import Batch, Fold, Scale, TrainingSet, best_models, spaced_sample
from foldstack.stacking.losses import SmoothLoss
from foldstack.stacking.meta_model import MetaModel

MAX_OUTPUT_WEIGHTS = 90  # over all outputs; each adds a row to the Hessian
MAX_CALIBRATED_MODELS = 16
CALIBRATION_SHRINK = 0.2  # of `shrink`, since probabilities span less than logits
PROBABILITY_PER_LOGIT = 0.1  # about the mean slope of the logistic function on real predictions
WEAK_PRIOR = 2.0  # on the intercepts and the sum of the weights: just enough for rare classes and separable data
MAX_NEWTON_STEPS = 15
STEP_LENGTHS = (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64)
TOLERANCE = 1.0  # in log likelihood over all rows; the step that gains less is still taken
MIN_HESSIAN_ROWS = 400
HESSIAN_ROWS_PER_WEIGHT = 10
MAX_BLOCK_SWAPS = 3  # that bring no progress
QUICK_BLEND_CELLS = 40_000  # of each model's predictions
MIN_QUICK_BLEND_ROWS = 2000


@stored_as("linear_blend")
@dataclass(frozen=True)
class LinearBlend:
    shared_weights: np.ndarray  # (models,), on the logits
    calibration_weights: np.ndarray  # on the probabilities of `calibrated_models`
    output_weights: np.ndarray  # (outputs, leading models + 1): departures from the shared weights, then the intercept
    calibrated_models: np.ndarray
    leading_models: np.ndarray

    @classmethod
    def plain(cls, weights: np.ndarray, intercepts: np.ndarray) -> "LinearBlend":
        """With a weight per model and an intercept per output, and no other terms."""
        no_models = np.zeros(0, dtype=np.intp)
        return cls(weights, np.zeros(0), intercepts[:, None], no_models, no_models)

    @property
    def coefficients(self) -> np.ndarray:
        """(outputs, models), on the logits."""
        coefficients = np.tile(self.shared_weights, (len(self.output_weights), 1))
        coefficients[:, self.leading_models] += self.output_weights[:, :-1]
        return coefficients

    @property
    def weights(self) -> np.ndarray:
        weights = np.abs(self.coefficients).mean(axis=0)
        weights[self.calibrated_models] += PROBABILITY_PER_LOGIT * np.abs(self.calibration_weights)
        return weights

    @property
    def vector(self) -> np.ndarray:
        """All the parameters, in the order of the gradient and the Hessian."""
        return np.concatenate([self.shared_weights, self.calibration_weights, self.output_weights.ravel()])

    def with_vector(self, vector: np.ndarray) -> "LinearBlend":
        n_models, n_shared = len(self.shared_weights), len(vector) - self.output_weights.size
        output_weights = vector[n_shared:].reshape(self.output_weights.shape)
        return LinearBlend(
            vector[:n_models], vector[n_models:n_shared], output_weights, self.calibrated_models, self.leading_models
        )

    def decision_function(self, batch: Batch) -> np.ndarray:
        coefficients = self.coefficients.astype(np.float32)
        intercepts = self.output_weights[:, -1:].astype(np.float32)
        scores = (coefficients[:, None] @ batch.logits)[:, 0] + intercepts
        for model, weight in zip(self.calibrated_models, self.calibration_weights.tolist(), strict=True):
            scores += weight * batch.values[:, model]
        return scores

    def predict(self, batch: Batch) -> np.ndarray:
        return batch.scale.loss.inverse_link(self.decision_function(batch))


@dataclass(frozen=True)
class LinearMetaModel(MetaModel):
    """The penalties are prior precisions, so one value suits any number of rows."""

    name = "linear"
    keep: float = 1.0
    shrink: float = 50.0
    output_shrink: float = 300.0
    non_negative: bool = True

    def fit(self, train: TrainingSet) -> LinearBlend:
        approximation = search_approximation(train)
        is_already_exact = train.folds == train.search_folds and self == LinearMetaModel()
        if not train.is_trial and not is_already_exact:
            approximation = approximation.refined(self, train.folds)
        return approximation.minimum(self, train.folds)

    def first_trials(self) -> list[MetaModel]:
        return [
            self,
            LinearMetaModel(shrink=300.0, output_shrink=5000.0),
            LinearMetaModel(shrink=60.0, output_shrink=200.0, non_negative=False),
        ]


@dataclass(frozen=True)
class QuadraticApproximation:
    """Each fold's loss near one blend, as v @ matrix @ v / 2 - vector @ v for the parameters v."""

    around: LinearBlend
    loss: SmoothLoss
    by_fold: dict[Fold, tuple[np.ndarray, np.ndarray]]  # the matrix and the vector

    def minimum(self, model: LinearMetaModel, folds: Sequence[Fold]) -> LinearBlend:
        """The blend that minimises the penalised loss of some of the folds."""
        matrix, vector = self.penalised(model, folds)
        blend, n_models = self.around, len(self.around.shared_weights)
        is_kept = np.zeros(n_models, dtype=bool)
        is_kept[best_models(folds, model.keep)] = True
        is_kept_per_output = np.tile(np.append(is_kept[blend.leading_models], True), len(blend.output_weights))
        shared = np.flatnonzero(is_kept)
        others = n_models + np.flatnonzero(np.concatenate([is_kept[blend.calibrated_models], is_kept_per_output]))

        # Only the shared weights can be constrained, so the others are eliminated by the Schur complement.
        coupling = matrix[others][:, shared]
        eliminated = np.linalg.solve(matrix[others][:, others], np.column_stack([coupling, vector[others]]))
        reduction = coupling.T @ eliminated
        solve = non_negative_minimum if model.non_negative else np.linalg.solve
        solution = np.zeros(len(vector))
        solution[shared] = solve(matrix[shared][:, shared] - reduction[:, :-1], vector[shared] - reduction[:, -1])
        solution[others] = eliminated[:, -1] - eliminated[:, :-1] @ solution[shared]
        return blend.with_vector(solution)

    def penalised(self, model: LinearMetaModel, folds: Sequence[Fold]) -> tuple[np.ndarray, np.ndarray]:
        matrix, vector = _penalty(self.around, model, folds)
        for fold in folds:
            fold_matrix, fold_vector = self.by_fold[fold]
            matrix += fold_matrix
            vector += fold_vector
        return matrix, vector

    def refined(self, model: LinearMetaModel, folds: Sequence[Fold]) -> "QuadraticApproximation":
        """One whose minimum is exact for these settings on these folds, which may be others than its own."""
        return _newton(self.minimum(model, list(self.by_fold)), self.loss, model, folds)


def search_approximation(train: TrainingSet) -> QuadraticApproximation:
    """Around the default fit to all the folds of the search, whose trials all share it."""
    if "linear" not in train.cache:
        train.cache["linear"] = approximate(LinearMetaModel(), train.search_folds or train.folds)
    return train.cache["linear"]


def approximate(model: LinearMetaModel, folds: Sequence[Fold]) -> QuadraticApproximation:
    """Around the model's fit to these folds."""
    n_outputs = len(folds[0].y)
    n_calibrated = MAX_CALIBRATED_MODELS if folds[0].scale.is_classification else 0
    n_leading = MAX_OUTPUT_WEIGHTS // n_outputs if n_outputs > 1 else 0
    if n_calibrated == 0 and n_leading == 0:
        return _approximate_shared(model, folds)
    rough = _approximate_shared(model, folds, max_steps=2)  # enough to show which models lead
    ranking = np.argsort(-rough.around.weights, kind="stable")
    calibrated, leading = ranking[:n_calibrated], ranking[:n_leading]
    start = replace(
        rough.around,
        calibration_weights=np.zeros(len(calibrated)),
        output_weights=np.column_stack([np.zeros((n_outputs, len(leading))), rough.around.output_weights]),
        calibrated_models=calibrated,
        leading_models=leading,
    )
    return _newton(start, rough.loss, model, folds)


def _approximate_shared(
    model: LinearMetaModel, folds: Sequence[Fold], max_steps: int = MAX_NEWTON_STEPS
) -> QuadraticApproximation:
    """With shared weights and intercepts alone, starting from the mean of the three best models."""
    n_outputs, n_models, _ = folds[0].values.shape
    best = best_models(folds, share=1)[: min(3, (n_models + 1) // 2)]
    mean_weights = np.bincount(best, minlength=n_models) / len(best)
    start = LinearBlend.plain(mean_weights, intercepts=np.zeros(n_outputs))
    errors = np.hstack([start.predict(fold) - fold.y for fold in folds])
    loss = folds[0].scale.loss.as_likelihood([_known(of_output) for of_output in errors])
    return _newton(start, loss, model, folds, max_steps)


def _known(values: np.ndarray) -> np.ndarray:
    """Those that are not NaN, to take a scale from. For an output that no row has, any scale will do."""
    known = values[~np.isnan(values)]
    return known if len(known) else np.ones(1, dtype=values.dtype)


def _penalty(blend: LinearBlend, model: LinearMetaModel, folds: Sequence[Fold]) -> tuple[np.ndarray, np.ndarray]:
    """Pulls the kept models' weights towards each other, their sum towards 1, and the other terms towards 0."""
    n_models, n_kept = len(blend.shared_weights), len(best_models(folds, model.keep))
    on_shared = np.full(n_models, model.shrink)
    on_calibration = np.full(len(blend.calibration_weights), CALIBRATION_SHRINK * model.shrink)
    on_outputs = np.full(blend.output_weights.shape, float(model.output_shrink))
    on_outputs[:, -1] = WEAK_PRIOR
    matrix = np.diag(np.concatenate([on_shared, on_calibration, on_outputs.ravel()]))
    matrix[:n_models, :n_models] += WEAK_PRIOR - model.shrink / n_kept
    vector = np.zeros(len(matrix))
    vector[:n_models] = WEAK_PRIOR
    return matrix, vector


def _newton(
    blend: LinearBlend,
    loss: SmoothLoss,
    model: LinearMetaModel,
    folds: Sequence[Fold],
    max_steps: int = MAX_NEWTON_STEPS,
) -> QuadraticApproximation:
    """Newton's steps with a line search, until the approximation's own minimum is as good as exact."""
    penalty_matrix, penalty_vector = _penalty(blend, model, folds)

    def evaluate(blend: LinearBlend) -> tuple[float, dict[Fold, np.ndarray]]:
        predictions = {fold: blend.predict(fold) for fold in folds}
        total = sum(fold.total_loss(predictions[fold], loss) for fold in folds)
        return total + blend.vector @ (penalty_matrix @ blend.vector / 2 - penalty_vector), predictions

    objective, predictions = evaluate(blend)
    for step_number in range(1, max_steps + 1):
        by_fold = {fold: _quadratic(blend, loss, fold, predictions[fold]) for fold in folds}
        approximation = QuadraticApproximation(blend, loss, by_fold)
        step = approximation.minimum(model, folds).vector - blend.vector
        hessian, _ = approximation.penalised(model, folds)
        if step_number == max_steps or step @ hessian @ step / 2 < TOLERANCE:
            break
        for length in STEP_LENGTHS:
            candidate = blend.with_vector(blend.vector + length * step)
            candidate_objective, predictions = evaluate(candidate)
            if candidate_objective < objective:
                break
        else:
            break  # no step helps
        blend, objective = candidate, candidate_objective
    return approximation


def _quadratic(
    blend: LinearBlend, loss: SmoothLoss, fold: Fold, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One fold's matrix and vector."""
    row_gradients, row_hessians = fold.gradient_and_hessian(predictions, loss)
    by_output = (fold.logits @ row_gradients[:, :, None])[:, :, 0].astype(float)  # (outputs, models)
    of_calibration = [np.einsum("kr,kr", fold.values[:, model], row_gradients) for model in blend.calibrated_models]
    of_outputs = np.column_stack([by_output[:, blend.leading_models], row_gradients.sum(axis=1, dtype=float)])
    gradient = np.concatenate([by_output.sum(axis=0), of_calibration, of_outputs.ravel()])
    hessian = _sampled_hessian(blend, fold, predictions, row_hessians)
    return hessian, hessian @ blend.vector - gradient


def _sampled_hessian(blend: LinearBlend, fold: Fold, predictions: np.ndarray, row_hessians: np.ndarray) -> np.ndarray:
    """From a sample of the rows. The gradient is exact, so Newton's minimum is too.

    It is float64, because near-duplicate models differ in the last digits.
    """
    n_outputs, n_models, _ = fold.values.shape
    n_shared = n_models + len(blend.calibrated_models)
    importance = row_hessians.sum(axis=0) * fold.leverage
    rows, repeats = _importance_sample(importance, MIN_HESSIAN_ROWS + HESSIAN_ROWS_PER_WEIGHT * n_shared)

    design = np.ones((n_outputs, n_shared + 1, len(rows)))  # the logits, the calibration terms and the intercept
    design[:, :n_models] = fold.logits.take(rows, axis=2)
    for position, model in enumerate(blend.calibrated_models, start=n_models):
        design[:, position] = fold.values[:, model].take(rows, axis=1)
    # The softmax's Hessian is diag(p) - p p'. Its second term is subtracted at the end.
    probabilities = predictions.take(rows, axis=1).astype(float)
    diagonal = probabilities * fold.weights[rows] if fold.scale.is_multiclass else row_hessians.take(rows, axis=1)
    design *= np.sqrt(diagonal * repeats)[:, None]
    grams = design @ design.swapaxes(1, 2)

    per_output = np.append(blend.leading_models, n_shared)  # the columns for which each output has its own weight
    size = n_shared + n_outputs * len(per_output)
    blocks = np.arange(n_shared, size).reshape(n_outputs, -1)
    hessian = np.zeros((size, size))
    hessian[:n_shared, :n_shared] = grams[:, :-1, :-1].sum(axis=0)
    hessian[n_shared:, :n_shared] = grams[:, per_output, :-1].reshape(-1, n_shared)
    hessian[:n_shared, n_shared:] = hessian[n_shared:, :n_shared].T
    hessian[blocks[:, :, None], blocks[:, None]] = grams[:, per_output[:, None], per_output]
    if fold.scale.is_multiclass:
        design *= np.sqrt(probabilities / probabilities.sum(axis=0))[:, None]
        shared_means = design[:, :-1].sum(axis=0)
        output_means = design.take(per_output, axis=1).reshape(size - n_shared, -1)
        means = np.vstack([shared_means, output_means])
        hessian -= means @ means.T
    return hessian


def _importance_sample(importance: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows drawn systematically in proportion to their importance, and how many rows each stands for."""
    if len(importance) <= n_rows:
        return np.arange(len(importance)), np.ones(len(importance))
    importance = importance.astype(float) + 1e-30
    inclusion = np.minimum(importance * (n_rows / importance.sum()), 1)
    rows = np.flatnonzero(np.diff(np.floor(inclusion.cumsum() + 0.5), prepend=0))
    return rows, 1 / inclusion[rows]


def non_negative_minimum(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The w >= 0 that minimises w @ matrix @ w / 2 - vector @ w, by block principal pivoting.

    scipy.optimize.nnls gives the same, but takes 0.2 s to import, which is as long as a small stack takes in all.
    """
    size = len(vector)
    is_free = np.ones(size, dtype=bool)
    tolerance = 1e-10 * np.abs(vector).max()
    fewest_violations, swaps_left = size + 1, MAX_BLOCK_SWAPS
    for _ in range(20 * size):
        weights = np.zeros(size)
        weights[is_free] = np.linalg.solve(matrix[is_free][:, is_free], vector[is_free])
        gradient = matrix @ weights - vector
        violations = np.flatnonzero(np.where(is_free, weights < 0, gradient < -tolerance))
        if len(violations) == 0:
            break
        if len(violations) < fewest_violations:
            fewest_violations, swaps_left = len(violations), MAX_BLOCK_SWAPS
        else:
            swaps_left -= 1
        swapped = violations if swaps_left > 0 else violations[-1]  # swapping all is fast, swapping one cannot cycle
        is_free[swapped] = ~is_free[swapped]
    return weights.clip(0)


def quick_blend(competition: Competition, folds: Folds, oofs: list[np.ndarray]) -> tuple[float, np.ndarray]:
    """A non-negative linear blend on a sample of the rows, for the planner.

    Args:
        competition: Gives the target, the row weights and the loss.
        folds: Say which rows are scored.
        oofs: Each model's out-of-fold predictions, (rows, outputs).

    Returns:
        The blend's in-sample loss, which is comparable between calls, and each model's share of the weight.
    """
    max_rows = max(MIN_QUICK_BLEND_ROWS, QUICK_BLEND_CELLS // len(competition.target.outputs))
    rows = spaced_sample(np.flatnonzero(folds.scored), max_rows)
    scale = Scale.fit(competition, oofs, rows)
    fold = Fold.of_rows(competition, scale, oofs, rows, read_features=lambda: np.empty((len(rows), 0)))
    blend = _approximate_shared(LinearMetaModel(), [fold]).minimum(LinearMetaModel(), [fold])
    predictions = blend.predict(fold)
    if not scale.is_classification:  # that scale depends on the models, so the target's own takes its place
        unit = np.array([[_known(of_output).std() or 1] for of_output in fold.y])
        predictions, fold = predictions / unit, replace(fold, y=fold.y / unit)
    shares = blend.shared_weights + 1e-12
    return fold.total_loss(predictions) / len(rows), shares / shares.sum()
