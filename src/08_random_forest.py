"""A random forest over the shared folds."""

from foldstack import train
from foldstack.models import RandomForest

model = RandomForest(n_estimators=100, max_features="sqrt", min_samples_leaf=3, max_samples=0.7)

if __name__ == "__main__":
    train(model)
