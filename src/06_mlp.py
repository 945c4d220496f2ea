"""A small neural net over the shared folds."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.BINNED | View.SCREENED,
    hidden=(128, 128),
    epochs=10,
    batch_size=1024,
    learning_rate=0.02,
    dropout=0.1,
    weight_decay=0.6,
    optimiser="muon",
    scale_inputs=True,
)

if __name__ == "__main__":
    train(model, refit=0.5)
