"""Extra trees over the shared folds."""

from foldstack import train
from foldstack.models import ExtraTrees, View

model = ExtraTrees(view=View.PLAIN, n_estimators=80, max_features=0.5, min_samples_leaf=2)

if __name__ == "__main__":
    train(model, refit=0.5)
