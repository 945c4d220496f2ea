"""LightGBM over the shared folds. The number of rounds is chosen for you."""

from foldstack import train
from foldstack.models import LightGBM, View

model = LightGBM(
    view=View.ENCODED | View.SCREENED,  # of a very wide table, only the best 300 numbers
    learning_rate="auto",  # 0.05, or more on large data
    num_leaves=32,
    max_depth=7,
    min_data_in_leaf=20,
    feature_fraction=0.35,
    lambda_l2=5.0,
    path_smooth=20,
)

if __name__ == "__main__":
    train(model, refit=0.5)  # half of the test prediction comes from a fit on all rows
