"""A neural net that also sees how near each class's training rows are: strong with many classes."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.BINNED | View.NEIGHBOURS,
    hidden=(256, 128),
    epochs=8,
    batch_size=1024,
    learning_rate=0.02,
    dropout=0.25,
    weight_decay=1.0,
    optimiser="muon",
    scale_inputs=True,
)

if __name__ == "__main__":
    train(model, refit=0.5)
