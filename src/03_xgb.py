"""XGBoost over the shared folds, with shallow trees."""

from foldstack import train
from foldstack.models import View, XGBoost

model = XGBoost(
    view=View.ENCODED | View.SCREENED,
    learning_rate="auto",
    max_depth=4,
    min_child_weight=3,
    colsample_bytree=0.4,
    subsample=0.85,
    reg_lambda=3.0,
)

if __name__ == "__main__":
    train(model, refit=0.5)
