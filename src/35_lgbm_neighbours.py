"""LightGBM that also sees how near each class's training rows are."""

from foldstack import train
from foldstack.models import LightGBM, View

model = LightGBM(
    view=View.PLAIN | View.NEIGHBOURS,
    learning_rate="auto",
    num_leaves=32,
    min_data_in_leaf=30,
    feature_fraction=0.2,
    lambda_l2=5.0,
)

if __name__ == "__main__":
    train(model, refit=0.5)
