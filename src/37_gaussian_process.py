"""A Gaussian process that learns how much each column matters: strong on small data and smooth targets."""

from foldstack import train
from foldstack.models import GaussianProcess

model = GaussianProcess(centres=1500, updates=30, batch_size=400, evenness=0.3)

if __name__ == "__main__":
    train(model, refit=0.5)
