"""LightGBM with no target encoding, which errs differently from 02_lgbm.py."""

from foldstack import train
from foldstack.models import LightGBM, View

model = LightGBM(
    view=View.PLAIN | View.SCREENED,
    learning_rate="auto",
    num_leaves=16,
    min_data_in_leaf=10,
    feature_fraction=0.4,
    bagging_fraction=0.8,
    path_smooth=5,
    lambda_l2=1.0,
    max_bin=1023,
)

if __name__ == "__main__":
    train(model, refit=0.5)
