"""AdaBoost over the shared folds."""

from foldstack import train
from foldstack.models import AdaBoost

model = AdaBoost(n_estimators=60, learning_rate=0.5, max_depth=3, max_features="sqrt")

if __name__ == "__main__":
    train(model)
