"""For a forecast: exponential smoothing of each series, with its seasons and a damped trend."""

from foldstack import train
from foldstack.models import ExponentialSmoothing

model = ExponentialSmoothing()

if __name__ == "__main__":
    train(model)
