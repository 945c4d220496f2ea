"""CatBoost on categories that were encoded beforehand."""

from foldstack import train
from foldstack.models import CatBoost, View

model = CatBoost(
    view=View.ENCODED | View.SCREENED,
    learning_rate="auto",
    depth=5,
    rsm=0.3,
    border_count=96,
    one_hot_max_size=40,
    leaf_estimation_iterations=1,
)

if __name__ == "__main__":
    train(model, refit=0.5)
