"""A linear model with a column per level, also of numbers that repeat, and no target encoding."""

from foldstack import train
from foldstack.models import Linear, View

model = Linear(view=View.ONE_HOT, C=[0.01, 0.03, 0.1, 0.3, 1, 3])

if __name__ == "__main__":
    train(model, refit=0.5)
