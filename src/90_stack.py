"""The stack: search a meta-model over every saved prediction, and write the submission."""

from optuna.distributions import CategoricalDistribution, FloatDistribution

from foldstack import stack
from foldstack.stacking import Family

# A plain value fixes a setting. The best single model and the plain mean are always candidates too.
space = {
    "family": CategoricalDistribution(
        [
            Family.LINEAR,  # logistic regression on logits, or ridge
            Family.WEIGHTED_MEAN,
            Family.HILL_CLIMBING,
            Family.RANK_MEAN,  # tried for AUC
            Family.BOOSTER,  # tried when there are enough rows and time
        ]
    ),
    "keep": FloatDistribution(0.2, 1.0),  # the share of the models that go in, the best first
    "shrink": FloatDistribution(2, 2000, log=True),  # pulls the weights towards each other
    "output_shrink": FloatDistribution(20, 20_000, log=True),  # pulls each class's weights to the shared ones
    "non_negative": CategoricalDistribution([True, False]),
    "passthrough": CategoricalDistribution([True, False]),  # whether the booster sees the original features
}

if __name__ == "__main__":
    stack(space, trials=10)  # add postprocess=function to change the table before it is written
