"""A net with more dropout and weight decay than 06_mlp.py, for noisy data."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.BINNED | View.SCREENED,
    hidden=(128, 128),
    epochs=16,
    batch_size=1024,
    learning_rate=0.02,
    dropout=0.35,
    weight_decay=1.5,
    optimiser="muon",
    scale_inputs=True,
)

if __name__ == "__main__":
    train(model, refit=0.5)
