"""A neural net that also sees how near each class's training rows are: strong with many classes."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.BINNED | View.NEIGHBOURS,
    hidden=(256, 128),
    epochs=14,
    batch_size=512,
    learning_rate=0.006,
    dropout=0.2,
    input_dropout=0.05,
    weight_decay=0.3,
)

if __name__ == "__main__":
    train(model)
