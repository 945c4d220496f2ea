"""Our Gaussian process against scikit-learn's: test R², CPU seconds and peak memory on one core.

    python benchmarks/gaussian_process.py [ROWS]

The target is Friedman's first function: 5 of the 20 columns matter.
"""

import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.metrics import r2_score
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from foldstack.models import FitContext, GaussianProcess
from foldstack.models.base import LabelledRows

COLUMNS, TEST_ROWS = 20, 2000


def theirs(length_scale: float | np.ndarray) -> Callable:
    kernel = ConstantKernel() * Matern(length_scale, nu=1.5) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel).fit


def main(rows: int) -> None:
    x, y = make_friedman1(rows + TEST_ROWS, COLUMNS, noise=1, random_state=0)
    x, y = scale(x).astype(np.float32), scale(y)
    fits = {
        "foldstack": lambda x, y: GaussianProcess().fit(FitContext(LabelledRows(x, y))).fitted,
        "scikit-learn, one length scale": theirs(COLUMNS**0.5),
        "scikit-learn, one per column": theirs(np.full(COLUMNS, COLUMNS**0.5)),
    }
    warnings.simplefilter("ignore")  # the length scales of useless columns reach their bounds
    for name, fit in fits.items():
        tracemalloc.start()
        start = time.process_time()
        with threadpool_limits(1):
            score = r2_score(y[rows:], fit(x[:rows], y[:rows]).predict(x[rows:]))
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name:32} R2 {score:.4f}  {seconds:5.1f} s  {peak / 1e6:5.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
