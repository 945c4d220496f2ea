"""A neural net that sees each number as ramps between its quantiles, so it can learn sharp steps."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(view=View.BINNED, hidden=(128, 128), epochs=12, learning_rate=0.003, dropout=0.1, weight_decay=0.1)

if __name__ == "__main__":
    train(model)
