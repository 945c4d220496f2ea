"""XGBoost over the shared folds, with shallow trees."""

from foldstack import train
from foldstack.models import XGBoost

model = XGBoost(
    learning_rate=0.06,
    max_depth=4,
    min_child_weight=3,
    colsample_bytree=0.4,
    subsample=0.85,
    reg_lambda=3.0,
)

if __name__ == "__main__":
    train(model)
