"""For a forecast: one LightGBM over all series, which learns where exponential smoothing errs."""

from foldstack import train
from foldstack.models import GlobalBooster

model = GlobalBooster(
    learning_rate=0.05,
    num_leaves=24,
    min_data_in_leaf=30,
    feature_fraction=0.3,
    bagging_fraction=0.8,
    max_bin=63,
)

if __name__ == "__main__":
    train(model)
