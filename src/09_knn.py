"""k-nearest neighbours over the shared folds."""

from foldstack import train
from foldstack.models import KNN

model = KNN(n_neighbors=25, weights="distance")

if __name__ == "__main__":
    train(model)
