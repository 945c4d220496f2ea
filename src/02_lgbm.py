"""LightGBM over the shared folds. The number of rounds is chosen for you."""

from foldstack import train
from foldstack.models import LightGBM

model = LightGBM(
    learning_rate=0.05,
    num_leaves=32,
    min_data_in_leaf=20,
    feature_fraction=0.35,
    bagging_fraction=0.9,
    lambda_l2=3.0,
)

if __name__ == "__main__":
    train(model)
