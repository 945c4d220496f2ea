"""Nearest neighbours with a learned distance: strong on large data with little noise."""

from foldstack import train
from foldstack.models import LocalGaussianProcess, View

model = LocalGaussianProcess(
    view=View.SCALED | View.SCREENED, region_rows=800, updates=250, batch_size=200, evenness=0.1
)

if __name__ == "__main__":
    train(model, refit=0.5)
