"""A neural net on the pool of generated features."""

from foldstack import train
from foldstack.models import MLP, View

model = MLP(
    view=View.SCALED | View.POOL | View.SCREENED,
    hidden=(128, 128),
    epochs=10,
    batch_size=1024,
    learning_rate=0.02,
    dropout=0.25,
    weight_decay=1.0,
    optimiser="muon",
    scale_inputs=True,
)

if __name__ == "__main__":
    train(model, refit=0.5)
