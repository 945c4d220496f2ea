"""A small neural net over the shared folds."""

from foldstack import train
from foldstack.models import MLP

model = MLP(
    hidden=(256, 128),
    epochs=16,
    batch_size=256,
    learning_rate=0.003,
    dropout=0.15,
    weight_decay=0.05,
)

if __name__ == "__main__":
    train(model)
