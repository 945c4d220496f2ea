"""LightGBM on a wide pool of generated features. Each further seed searches for more of them."""

from foldstack import train
from foldstack.models import LightGBM, View

model = LightGBM(
    view=View.ENCODED | View.POOL | View.SCREENED,
    learning_rate="auto",
    extra_trees=True,
    num_leaves=32,
    min_data_in_leaf=10,
    feature_fraction=0.25,
    lambda_l2=3.0,
    max_bin=63,
)

if __name__ == "__main__":
    train(model, refit=0.5)
