"""A wider net on plain scaled numbers, which learns smoother shapes than 06_mlp.py."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.SCALED,
    hidden=(256, 128),
    epochs=16,
    batch_size=512,
    learning_rate=0.006,
    dropout=0.2,
    input_dropout=0.05,
    weight_decay=0.3,
)

if __name__ == "__main__":
    train(model)
