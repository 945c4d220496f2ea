"""Training within a budget: the planner chooses each model, and the trainer trains it."""

import time
from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np

from foldstack.budget import policy
from foldstack.budget.candidates import Candidate
from foldstack.budget.costs import cost_model
from foldstack.budget.estimates import Progress
from foldstack.budget.planner import Assignment, Planner, Resources
from foldstack.core.console import say
from foldstack.parallel.jobs import Job, TimeSlice
from foldstack.parallel.scheduler import JobGroup
from foldstack.stacking import quick_blend
from foldstack.store.predictions import read_predictions
from foldstack.store.results import current_results
from foldstack.training.cv import CVResult, refit_share
from foldstack.training.fit import target_groups
from foldstack.training.fold_jobs import is_fit
from foldstack.training.scripts import ScriptQueue
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer

LAST_RESORT_PRIORITY = 0.05  # about that of a middling script of the portfolio
MAX_SIDE_BY_SIDE = 4  # models whose folds the planner keeps running at once


class BudgetedTraining:
    def __init__(
        self,
        trainer: Trainer,
        queue: ScriptQueue,
        deadline: Callable[[int], float],
        is_wanted: Callable[[TrainSpec], bool],
        trains_variants: bool,
    ) -> None:
        """`deadline(models)` is when training must end if the stack is to have time for that many."""
        self.trainer = trainer
        self.queue = queue
        self.planner = Planner(trains_variants)
        self._deadline_for = deadline
        self._is_wanted = is_wanted
        self._specs: dict[str, TrainSpec] = {}  # by candidate
        self._seen: set[str] = set()
        self._running: dict[JobGroup, tuple[Assignment, float]] = {}  # with when it started
        self._earlier = [result for result in current_results(trainer.competition, trainer.folds) if not result.stale]
        self._oof: dict[str, np.ndarray] = {}

    def run(self) -> None:
        wanted = self._answer_those_with_results()
        if not wanted:
            return
        trainer, started = self.trainer, time.monotonic()
        first = max(wanted, key=lambda spec: cost_model(spec.model).is_booster)  # its library is the slowest to import
        self.scheduler = trainer.start(first, min(len(wanted), MAX_SIDE_BY_SIDE))
        saved = read_predictions(trainer.competition, trainer.folds, self._earlier)
        self._oof = dict(zip(saved.names, saved.oof, strict=True))
        self._update_blend()
        grace = policy.model_grace(self._deadline() - started)
        self.scheduler.run(
            self._next_group,
            deadline=lambda: self._deadline() + grace,
            progress=lambda: (time.monotonic() - started) / max(1e-3, self._deadline() - started),
        )
        self._say_what_was_left()

    def _deadline(self) -> float:
        return self._deadline_for(len(self._oof) + len(self._running))

    def _answer_those_with_results(self) -> list[TrainSpec]:
        """Lets their scripts go on, which may ask for more. Returns those that are to get some of the time."""
        wanted = []
        for spec in self.queue.asked:  # which grows meanwhile
            is_current = self.trainer.is_current(spec)
            earlier = [result.record for result in self._earlier if result.record]
            variants = [record for record in earlier if record.base_name == spec.name]
            if is_current or variants:
                self.queue.answer(spec, self.trainer.records[spec.name] if is_current else variants[-1].to_dict())
            if self._is_wanted(spec):
                wanted.append(spec)
        return wanted

    def _unseen(self) -> list[TrainSpec]:
        return [spec for spec in self.queue.asked if spec.name not in self._seen and self._is_wanted(spec)]

    def _add_candidates(self) -> None:
        """One that builds on others is added once they have been trained as written."""
        trainer = self.trainer
        for spec in self._unseen():
            if not set(spec.parents) <= trainer.records.keys() | {result.name for result in self._earlier}:
                continue
            self._seen.add(spec.name)
            if not (size := trainer.size(spec)):
                trainer.report_back(self.queue, spec)
                continue
            candidate = Candidate(
                name=spec.name,
                model=spec.model.for_data(trainer.datasets.get(spec).data),
                size=size,
                jobs=trainer.folds.count + (refit_share(spec, trainer.folds) > 0),
                fits_per_job=spec.seeds * len(target_groups(spec.model, trainer.competition.y)),
                space=spec.space,
            )
            self.planner.candidates[spec.name], self._specs[spec.name] = candidate, spec
            for result in self._earlier:
                if result.record and result.record.base_name == spec.name:
                    self.planner.add_earlier_result(
                        candidate, result.name, result.record.variant, result.record.seconds
                    )

    def _admit_unlisted(self) -> None:
        """Scripts that the portfolio leaves out are trained if they were named, or if there is nothing else."""
        candidates = self.planner.candidates.values()
        if self.queue.scripts.is_chosen or not any(each.priority for each in candidates if not each.is_closed):
            for candidate in candidates:
                candidate.min_priority = LAST_RESORT_PRIORITY

    def _next_group(self) -> JobGroup | None:
        self._add_candidates()
        self._admit_unlisted()
        while assignment := self.planner.choose(self._resources()):
            if group := self._start(assignment):
                return group
            self.planner.failed(assignment)
        return None

    def _resources(self) -> Resources:
        scheduler, committed = self.scheduler, 0.0
        for group, (assignment, started) in self._running.items():
            measurement, candidate = assignment.measurement, assignment.measurement.candidate
            if group.results:
                later = candidate.cost.predict_share(candidate.size)
                seconds = [fit.seconds * (1 + later if fit.valid is None else 1) for fit in group.results.values()]
                measurement.measured = fmean(seconds) * candidate.jobs
            fits = [scheduler.seconds_running(job) for job in group.unfinished if is_fit(job)]
            folds, predicting = self.trainer.folds.count, len(group.unfinished) - len(fits)
            progress = Progress(
                elapsed=time.monotonic() - started,
                unfinished_fits=fits + [0.0] * self._refits_later(group, candidate),
                unpredicted_share=predicting / folds if group.batches_done else 1,
            )
            committed += self.planner.costs.remaining(measurement, progress, scheduler.pool.cores)
        seconds_left = self._deadline() - time.monotonic()
        return Resources(seconds_left, scheduler.pool.cores, committed, self.trainer.threads, len(scheduler.gpus))

    def _start(self, assignment: Assignment) -> JobGroup | None:
        candidate, deadline = assignment.measurement.candidate, self._deadline()
        spec = self._specs[candidate.name].as_variant(assignment.name, assignment.variant)
        group = self.trainer.job_group(
            spec, partial(self._finished, assignment), assignment.seconds_per_fit, drop_if_undertrained=bool(self._oof)
        )
        if group is None:
            return None
        if not candidate.cost.interruptible:
            seconds_left, cores = deadline - time.monotonic(), self.scheduler.pool.cores
            is_only_model = len(self.planner.candidates) == 1
            timeout = policy.fit_timeout(assignment.seconds_per_fit, seconds_left, candidate.jobs, cores, is_only_model)
            group.job_timeout = timeout + candidate.size.shared_seconds
        group.before_start = partial(self._give_time_slice, group, candidate, deadline)
        self._running[group] = assignment, time.monotonic()
        return group

    def _give_time_slice(self, group: JobGroup, candidate: Candidate, deadline: float, job: Job, lanes: int) -> None:
        fits = [other for other in group.batch if is_fit(other)]
        fits_left = [other for other in fits if other not in group.results]
        predict_share = candidate.cost.predict_share(candidate.size)
        share = policy.time_share(len(fits_left), len(fits), lanes, self._refits_later(group, candidate), predict_share)
        job.time_slice = TimeSlice(deadline - time.monotonic() + time.time(), share)

    def _refits_later(self, group: JobGroup, candidate: Candidate) -> int:
        return candidate.jobs - self.trainer.folds.count if group.batches_done == 0 else 0

    def _finished(self, assignment: Assignment, spec: TrainSpec, name: str, outcome: CVResult | Exception) -> None:
        self._running = {group: entry for group, entry in self._running.items() if entry[0] is not assignment}
        if isinstance(outcome, Exception):
            self.planner.failed(assignment)
        else:
            self.planner.finished(assignment, name, outcome.seconds, timed_out=bool(outcome.limits))
            if name not in self.trainer.competition.settings.exclude:
                self._oof[name] = outcome.oof
                self._update_blend()
            self.trainer.report_back(self.queue, spec, name)

    def _update_blend(self) -> None:
        if self._oof:
            loss, weights = quick_blend(self.trainer.competition, self.trainer.folds, list(self._oof.values()))
            self.planner.update_blend(loss, dict(zip(self._oof, weights, strict=True)))

    def _say_what_was_left(self) -> None:
        planner, untried = self.planner, []
        for spec in self._unseen():
            if missing := [parent for parent in spec.parents if parent not in self.trainer.records]:
                say(f"{spec.name}: skipped, because {', '.join(missing)} must first be trained as written.")
            else:
                untried.append(spec.name)
        untried += [name for name, candidate in planner.candidates.items() if not candidate.started]
        if untried:
            self.trainer.ran_out_of_time = True
            reason = "as not worth their time in this budget" if self._oof else "because the budget is too short"
            say(f"Skipped, {reason}: {', '.join(untried)}. --models trains any.")
        elif planner.trains_variants and self._oof and not planner.values():
            reason = "one run trains no more" if planner.reached_model_limit else "more would add next to nothing"
            say(f"Stopped early at {len(self._oof)} models: {reason}.")
