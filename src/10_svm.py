"""A support vector machine over the shared folds. It is skipped on large data."""

from foldstack import train
from foldstack.models import SVM

model = SVM(C=1.0, kernel="rbf", gamma="scale")

if __name__ == "__main__":
    train(model)
