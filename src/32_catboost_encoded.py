"""CatBoost on categories that were encoded beforehand, which is much quicker than its own way."""

from foldstack import train
from foldstack.models import CatBoost

model = CatBoost(learning_rate=0.08, depth=6, rsm=0.35, one_hot_max_size=40, leaf_estimation_iterations=1)

if __name__ == "__main__":
    train(model)
