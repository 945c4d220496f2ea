"""A small neural net over the shared folds."""

from foldstack import train
from foldstack.models import MLP

model = MLP(
    hidden=(128, 128),
    epochs=12,
    batch_size=256,
    learning_rate=0.005,
    dropout=0.1,
    weight_decay=0.5,
)

if __name__ == "__main__":
    train(model)
