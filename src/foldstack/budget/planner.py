"""Choosing the next model to train, so that a budget is spent where it buys the most.

Whenever a core would idle, the most valuable script that fits starts: an untried one by its priority, a tried one by
its weight in a quick blend of the results so far. It gets the most effort that its share of the budget pays for. The
planner reads no clock and starts no job: it is told the seconds, and answers.
"""

import math
from dataclasses import dataclass, field

from foldstack.budget.candidates import Candidate
from foldstack.budget.estimates import TIMED_OUT_FACTOR, CostEstimator, Measurement
from foldstack.budget.policy import THREAD_SPEEDUP_EXPONENT
from foldstack.models.base import Model
from foldstack.store.records import Variant

# The value of an untried script.
TRIED_FAMILY_BASE, TRIED_FAMILY_WEIGHT = 0.35, 2  # once its family has a blend weight, that counts instead
UNTRIED_FIRST = 4  # in the order of starting, since what a new script shows can steer the rest of the budget
# The value of another variant of a tried script.
VARIANT_VALUE, VARIANT_PRIORITY_WEIGHT = 0.7, 0.1
VARIANT_DECAY_EXPONENT, RUNNING_PENALTY = 0.7, 2
MODELS_FOR_HALF_TRUST = 4  # in the blend weights: one model alone has all the weight, good or not
# Sharing out the time.
USABLE_CAPACITY = 0.96
USABLE_WALL_TIME = 0.9  # for one model's folds, one wave after another
MAX_CAPACITY_FOR_MORE_EFFORT = 0.6
USUAL_SHARE = 0.25  # of the whole budget, for one model; it gets more where few others want time
MAX_OVERRUN = 1.8  # its fits are stopped at this multiple of their estimate, or at its share
MIN_EFFORT_TOLERANCE = 0.85  # efforts come in steps
# When no strong model can take all the rows, one takes some.
STRONG_VALUE = 0.5  # of the best
SUBSAMPLE_PLANNED_CAPACITY, SUBSAMPLE_MAX_CAPACITY = 0.5, 0.6
SUBSAMPLE_MIN_ROWS, SUBSAMPLE_MIN_SECONDS = 200, 0.1
SUBSAMPLE_MIN_SAVING = 0.15  # from halving the rows; with less, the rest is predicting, which they do not shorten
# It stops once this many models have together lowered the blend's loss by less than this share.
PATIENCE, MIN_GAIN = 12, 1e-4
MAX_MODELS = 80


@dataclass(frozen=True)
class Resources:
    seconds: float  # until training must end
    cores: int
    committed: float = 0  # core-seconds that the models under way still need
    threads: int = 1  # per job
    gpus: int = 0


@dataclass(frozen=True)
class Assignment:
    """A model to train now."""

    name: str
    variant: Variant
    seconds_per_fit: float  # after which a fit should stop
    measurement: Measurement


@dataclass
class Planner:
    trains_variants: bool = True  # or only scripts that have no result yet
    candidates: dict[str, Candidate] = field(default_factory=dict)
    costs: CostEstimator = field(default_factory=CostEstimator)
    blend_losses: list[float] = field(default_factory=list)
    blend_weights: dict[str, float] = field(default_factory=dict)  # by result
    whole_capacity: float = 0  # core-seconds, when it was first asked

    def add_earlier_result(self, candidate: Candidate, name: str, variant: Variant, seconds: float) -> None:
        candidate.results.append(name)
        self.costs.measurements.append(Measurement(candidate, candidate.count_variant(variant), seconds))

    def update_blend(self, loss: float, weights: dict[str, float]) -> None:
        self.blend_losses.append(loss)
        self.blend_weights = weights

    def finished(self, assignment: Assignment, name: str, seconds: float, timed_out: bool) -> None:
        measurement = assignment.measurement
        measurement.measured = seconds * (TIMED_OUT_FACTOR if timed_out else 1)
        measurement.candidate.running -= 1
        measurement.candidate.results.append(name)

    def failed(self, assignment: Assignment) -> None:
        measurement = assignment.measurement
        self.costs.measurements.remove(measurement)
        measurement.candidate.running -= 1
        measurement.candidate.is_closed = True

    def choose(self, resources: Resources) -> Assignment | None:
        """None when nothing is worth the time that is left."""
        values = self.values()
        if not values:
            return None
        first = self.candidates[next(iter(values))]
        seconds = resources.seconds - self.costs.start_up_seconds(first, resources.cores)
        capacity = USABLE_CAPACITY * seconds * resources.cores - resources.committed
        self.whole_capacity = max(self.whole_capacity, capacity)
        for candidate in self.candidates.values():
            needed = self.costs.as_written(candidate) * candidate.min_effort
            if candidate.results and needed > MAX_CAPACITY_FOR_MORE_EFFORT * capacity:
                candidate.can_afford_more_effort = False

        options = {name: self._options(self.candidates[name], seconds, capacity, resources) for name in values}
        options = {name: its_options for name, its_options in options.items() if its_options}
        if strongest := self._strongest_left_out(values, options):
            return self._on_some_rows(strongest, min(capacity, seconds * strongest.jobs))
        if not options:
            return None
        total_value = sum(values[name] for name in options)
        shares = {name: max(USUAL_SHARE, values[name] / total_value) * self.whole_capacity for name in options}

        def rank(name: str) -> tuple[bool, float]:
            """One that needs more than its share waits for the others, unless it would be the very first."""
            least_cost, _ = options[name][0]
            may_start = least_cost <= shares[name] or not self.costs.measurements
            return may_start, values[name] * (1 if self.candidates[name].started else UNTRIED_FIRST)

        name = max(options, key=rank)
        affordable = [option for option in options[name] if option[0] <= shares[name]]
        cost, model = affordable[-1] if affordable else options[name][0]
        limit = min(max(MAX_OVERRUN * cost, shares[name]), capacity)
        return self._assign(self.candidates[name], model, 1.0, limit - self.costs.shared_seconds(self.candidates[name]))

    def values(self) -> dict[str, float]:
        """What each open candidate's next model should add, on the scale of blend weights."""
        family_weights: dict[str, float] = {}
        for candidate in self.candidates.values():
            if candidate.results:
                family_weights[candidate.family] = family_weights.get(candidate.family, 0) + self._weight(candidate)

        values = {}
        for candidate in sorted(self.candidates.values(), key=lambda candidate: -candidate.priority):
            priority = candidate.priority
            if candidate.is_closed or not priority:
                continue
            if not candidate.started:
                if candidate.family in family_weights and len(family_weights) > 1:
                    priority *= TRIED_FAMILY_BASE + TRIED_FAMILY_WEIGHT * family_weights[candidate.family]
                values[candidate.name] = priority
            elif self.trains_variants and candidate.results and candidate.has_more_variants and not self._has_stalled():
                values[candidate.name] = self._variant_value(candidate, priority)
        return values

    @property
    def reached_model_limit(self) -> bool:
        return len(self.blend_losses) >= MAX_MODELS

    def _weight(self, candidate: Candidate) -> float:
        return sum(self.blend_weights.get(name, 0) for name in candidate.results)

    def _variant_value(self, candidate: Candidate, priority: float) -> float:
        trust = len(self.blend_weights) / (len(self.blend_weights) + MODELS_FOR_HALF_TRUST)
        evidence = self._weight(candidate) + VARIANT_PRIORITY_WEIGHT * priority
        crowding = candidate.started**VARIANT_DECAY_EXPONENT + RUNNING_PENALTY * candidate.running
        return float(VARIANT_VALUE * trust * evidence / crowding)

    def _has_stalled(self) -> bool:
        if len(self.blend_losses) <= PATIENCE + len(self.candidates) / 2:
            return False
        before, *since = self.blend_losses[-PATIENCE - 1 :]
        return self.reached_model_limit or min(since) > before * (1 - MIN_GAIN)

    def _options(
        self, candidate: Candidate, seconds: float, capacity: float, resources: Resources
    ) -> list[tuple[float, Model]]:
        """Its next models by cost, as far as they are worth training and their folds can all end in time."""
        correction, shared = self.costs.correction(candidate), self.costs.shared_seconds(candidate)
        by_cost = {candidate.estimate(model) * correction + shared: model for model in candidate.next_models()}
        lanes = resources.gpus if candidate.size.on_gpu else resources.cores / resources.threads
        speedup = resources.threads**THREAD_SPEEDUP_EXPONENT if candidate.cost.is_booster else 1
        wall_time_per_cost = math.ceil(candidate.jobs / lanes) / candidate.jobs / speedup
        in_time = [cost for cost in sorted(by_cost) if cost * wall_time_per_cost < USABLE_WALL_TIME * seconds]
        least = 0.0
        if candidate.started:
            least = shared + MIN_EFFORT_TOLERANCE * candidate.min_effort * self.costs.as_written(candidate)
        return [(cost, by_cost[cost]) for cost in in_time if min(least, max(by_cost)) <= cost <= capacity]

    def _strongest_left_out(
        self, values: dict[str, float], options: dict[str, list[tuple[float, Model]]]
    ) -> Candidate | None:
        """The best candidate, if there is no result yet and only far weaker ones fit in the time."""
        if self.blend_weights or any(candidate.running for candidate in self.candidates.values()):
            return None
        # Fewer rows would not make costly features any cheaper.
        best = max(values, key=lambda name: (not self.costs.shared_seconds(self.candidates[name]), values[name]))
        best_admitted = max((values[name] for name in options), default=0)
        return self.candidates[best] if best_admitted < STRONG_VALUE * values[best] else None

    def _on_some_rows(self, candidate: Candidate, capacity: float) -> Assignment:
        """A strong model on a share of the rows beats a weak one on them all."""
        model, row_share = candidate.next_models()[0], 1.0
        while candidate.size.rows * row_share > 2 * SUBSAMPLE_MIN_ROWS:
            cost, halved = candidate.estimate(model, row_share), candidate.estimate(model, row_share / 2)
            if cost <= SUBSAMPLE_PLANNED_CAPACITY * capacity or halved > (1 - SUBSAMPLE_MIN_SAVING) * cost:
                break
            row_share /= 2
        return self._assign(candidate, model, row_share, max(SUBSAMPLE_MAX_CAPACITY * capacity, SUBSAMPLE_MIN_SECONDS))

    def _assign(self, candidate: Candidate, model: Model, row_share: float, seconds: float) -> Assignment:
        name, variant = candidate.as_variant(model, row_share)
        shared = self.costs.shared_seconds(candidate)
        measurement = Measurement(candidate, candidate.count_variant(variant), None, True, shared)
        self.costs.measurements.append(measurement)
        candidate.running += 1
        return Assignment(name, variant, seconds / candidate.jobs, measurement)
