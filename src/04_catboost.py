"""CatBoost over the shared folds, with its own handling of categories."""

from foldstack import train
from foldstack.models import CatBoost, View

model = CatBoost(
    view=View.PLAIN | View.SCREENED,
    learning_rate="auto",
    depth=6,
    rsm=0.5,
    boosting_type="Plain",  # "Ordered" can help on small data, at several times the cost
    one_hot_max_size=12,
    max_ctr_complexity=1,  # 2 or more also combines categories, slowly
    leaf_estimation_iterations=1,
)

if __name__ == "__main__":
    train(model, refit=0.5)
