"""scikit-learn's gradient boosting over the shared folds."""

from foldstack import train
from foldstack.models import GradientBoosting, View

model = GradientBoosting(view=View.PLAIN, learning_rate=0.1, max_iter=150, max_leaf_nodes=16, max_features=0.4)

if __name__ == "__main__":
    train(model)
