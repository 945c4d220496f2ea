"""For a forecast: the last season, repeated. Any other model should beat it."""

from foldstack import train
from foldstack.models import SeasonalNaive

model = SeasonalNaive()

if __name__ == "__main__":
    train(model)
