"""A work item is some replicates of one trial, with all that a worker needs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nofluke.compiler.group import Group
from nofluke.config.imports import load, user_code
from nofluke.data.rows import Array, Splits, TaskMetadata
from nofluke.data.seeds import Seeds
from nofluke.data.task import sample_with_rows
from nofluke.engine.encoding import decode_by_kind, encode_by_kind
from nofluke.engine.plan.catalog import build_learner, build_task
from nofluke.engine.plan.specs import FIRST_RACED, TrainSpec, Trial
from nofluke.engine.runs import Outcome
from nofluke.engine.workers.shared_files import Ledger, Watch, with_own_files
from nofluke.engine.workers.trial_training import TrialTraining
from nofluke.engine.workers.turns import taking_turns
from nofluke.errors import TrainApart
from nofluke.hashing import short_hash
from nofluke.models.fixed_seeds.source_lines import USE_OWN_SEED, copies_error
from nofluke.models.fixed_seeds.torch_seeds import parameter_seeds
from nofluke.models.own_parameters import count_of, forget_parameters, optimised_parameters
from nofluke.models.programs.program import Program, ProgramJob
from nofluke.models.user_defined import UserDefined
from nofluke.models.user_estimator import UserEstimator
from nofluke.models.user_function import UserFunction


@dataclass(frozen=True)
class WorkItem:
    spec: TrainSpec
    index: int  # of the trial
    metadata: TaskMetadata
    splits: dict[int, Splits]  # by replicate
    ledger: Ledger
    group: int = 0  # items that are handed out together and have the same number are trained as one group

    @property
    def trial(self) -> Trial:
        return self.spec.trials[self.index]

    @property
    def seeds(self) -> list[int]:
        """The seeds that a user's function is given."""
        return [Seeds(self.spec.seed, replicate, self.spec.init_seed).integer("weights") for replicate in self.splits]

    @property
    def is_raced(self) -> bool:
        """Whether its replicates are a race's, of which only a validation score is wanted."""
        return min(self.splits) >= FIRST_RACED

    def with_rows(self) -> WorkItem:
        """Draw the rows that no dataset holds: those of a sweep that changes the data, and a race's fresh ones."""
        spec, config = self.spec, self.trial.data_config
        if not config and self.is_raced and self.metadata.design == "fresh" and spec.race and spec.race.scoring:
            config = spec.race.scoring.data_config
        if not config:
            return self
        task = build_task(config)
        splits = {replicate: sample_with_rows(task, spec.seed, replicate, spec.replicates) for replicate in self.splits}
        return replace(self, metadata=task.metadata(), splits=splits)


def train_group(items: list[WorkItem], progress: Callable[[float], None]) -> list[Outcome]:
    """Train the replicates of trials that differ only in real numbers, and return their outcomes in order."""
    item, learners = items[0], [build_learner(item.spec.learner, item.trial.options) for item in items]
    learner, seeds = learners[0], [seed for item in items for seed in item.seeds]
    owners = [short_hash(f"{item.spec.label} {item.index}".encode()) for item in items for _ in item.splits]
    watched = partial(with_own_files, partial(Watch, item.ledger, owners, seeds), label=item.spec.label)
    if isinstance(learner, Program) and not learner.is_watched():
        _require_one_replicate(items)
        with taking_turns(item.ledger, owners[0], seeds[0]):
            return watched(partial(_run_program, items, learner))
    if isinstance(learner, Program):
        return watched(partial(_run_program, items, learner))
    if isinstance(learner, UserFunction | UserEstimator):
        _require_one_replicate(items)
        outcomes = watched(lambda _: _fit_alone(item, learner, progress))
        if 0 in item.splits and not item.spec.same_start and (lines := learner.seeding([]).suspects):
            reseeded = replace(item, spec=item.spec.model_copy(update={"init_seed": item.spec.init_seed + 1}))
            if _predictions(watched(lambda _: _fit_alone(reseeded, learner, progress))) == _predictions(outcomes):
                raise copies_error(f"{item.spec.label} predicts the same whatever its seed", lines, USE_OWN_SEED)
        return outcomes
    shared = [*(own.code() for own in learners), *map(load, item.trial.training.imports())]
    return watched(lambda _: Group(shared).run([partial(_fit_and_predict, items, progress)])[0])


def _require_one_replicate(items: list[WorkItem]) -> None:
    if len(items) > 1 or len(items[0].splits) > 1:
        raise TrainApart


def _fit_alone(item: WorkItem, learner: UserDefined, progress: Callable[[float], None]) -> list[Outcome]:
    """Train one replicate, and leave the user's globals and options as it found them."""

    def fit() -> list[Outcome]:
        with parameter_seeds() as seeds, optimised_parameters() as optimised:
            (outcome,) = _fit_and_predict([item], progress, seeds)
        return [replace(outcome, parameters=outcome.parameters or count_of(optimised))]

    return Group(learner.code()).run([fit])[0]


def _predictions(outcomes: list[Outcome]) -> bytes:
    return encode_by_kind(decode_by_kind(outcomes[0].arrays) | {"start": {}})


def _start(seeds: Collection[int]) -> dict[str, Array]:
    return {"parameter_seeds": np.array(sorted(seeds), dtype=np.uint64)} if seeds else {}


def _run_program(items: list[WorkItem], program: Program, watch: Watch) -> list[Outcome]:
    seeds = [seed for item in items for seed in item.seeds]
    arguments = [item.trial.options["arguments"] for item in items for _ in item.splits]
    on_alone = partial(_require_one_replicate, items)
    job = ProgramJob(seeds, arguments, items[0].trial.training, on_alone, watch.replicate, watch.environment)
    with user_code(f"running {items[0].spec.label}"):
        reported, method = program.run(job)
    outcomes = []
    for own in reported:
        kinds = {"scores": own.scores, "curves": own.curves, "start": _start(own.parameter_seeds)}
        outcomes.append(Outcome(encode_by_kind(kinds), own.parameters, None, [method]))
    return outcomes


def _fit_and_predict(
    items: list[WorkItem], progress: Callable[[float], None], seeds: Collection[int] = ()
) -> list[Outcome]:
    """Train and predict. `seeds` fills up with those under which the user's own code makes its parameters."""
    trainings = [TrialTraining(item.spec, item.trial, item.metadata, item.splits) for item in items]
    passes, shares = trainings[0].passes, [0.0] * len(items)

    def report(number: int, place: int, share: float) -> None:
        shares[place] = (number + share) / len(passes)
        progress(sum(shares) / len(shares))

    with user_code(f"training {items[0].spec.label}"), np.errstate(all="ignore"):
        for number, only_validates in enumerate(passes):
            forget_parameters()
            jobs = [own.start(only_validates, partial(report, number, place)) for place, own in enumerate(trainings)]
            learners = [own.model.learner for own in trainings]
            for own, fitted in zip(trainings, learners[0].fit_together(learners, jobs), strict=True):
                own.predict(fitted)
        return [outcome for own in trainings for outcome in own.outcomes({"start": _start(seeds)})]
