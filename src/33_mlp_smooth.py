"""A net on plain scaled numbers, which learns smoother shapes than 06_mlp.py."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.SCALED | View.SCREENED,
    hidden=(192, 96),
    epochs=16,
    batch_size=1024,
    learning_rate=0.02,
    dropout=0.2,
    weight_decay=0.8,
    optimiser="muon",
    scale_inputs=True,
)

if __name__ == "__main__":
    train(model, refit=0.5)
