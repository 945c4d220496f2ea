"""Extra trees on the pool of generated features."""

from foldstack import train
from foldstack.models import ExtraTrees, View

model = ExtraTrees(view=View.PLAIN | View.POOL | View.SCREENED, n_estimators=80, max_features=0.15, min_samples_leaf=3)

if __name__ == "__main__":
    train(model, refit=0.5)
