"""One decision tree over the shared folds: the baseline that every ensemble should beat."""

from foldstack import train
from foldstack.models import Tree

model = Tree(max_depth=8, min_samples_leaf=10)

if __name__ == "__main__":
    train(model)
