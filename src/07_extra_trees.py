"""Extra trees over the shared folds."""

from foldstack import train
from foldstack.models import ExtraTrees

model = ExtraTrees(n_estimators=100, max_features=0.3, min_samples_leaf=3)

if __name__ == "__main__":
    train(model)
