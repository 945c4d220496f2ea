"""CatBoost on categories that were encoded beforehand."""

from foldstack import train
from foldstack.models import CatBoost

model = CatBoost(
    learning_rate=0.1,
    depth=5,
    rsm=0.3,
    border_count=96,
    one_hot_max_size=40,
    leaf_estimation_iterations=1,
)

if __name__ == "__main__":
    train(model)
