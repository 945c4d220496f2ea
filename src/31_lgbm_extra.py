"""LightGBM with random thresholds: smoother, and often the best booster on small, noisy data."""

from foldstack import train
from foldstack.models import LightGBM, View

model = LightGBM(
    view=View.ENCODED | View.SCREENED,
    learning_rate="auto",
    extra_trees=True,
    num_leaves=24,
    min_data_in_leaf=8,
    feature_fraction=0.5,
    lambda_l2=3.0,
)

if __name__ == "__main__":
    train(model, refit=0.5)
