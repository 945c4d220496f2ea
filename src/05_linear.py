"""Logistic or ridge regression over the shared folds. It reads free text through TF-IDF."""

from foldstack import train
from foldstack.models import Linear

model = Linear(C=[0.003, 0.02, 0.1, 0.5, 3])  # each fold takes the value that did best on the others

if __name__ == "__main__":
    train(model, refit=0.5)
