"""A work item is a group of replicates of one trial, with all that a worker needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from nofluke.compiler.group import Group
from nofluke.config.imports import load, user_code
from nofluke.data.probabilities import Predictions, Summary
from nofluke.data.rows import VALIDATION, Array, Rows, Splits, TaskMetadata
from nofluke.data.seeds import Seeds
from nofluke.data.task import sample_with_rows
from nofluke.engine.encoding import decode_by_kind, encode_by_kind
from nofluke.engine.origins import ModelCopy, Origin
from nofluke.engine.plan.catalog import build_learner, build_scorer, build_task
from nofluke.engine.plan.specs import TrainSpec, Trial
from nofluke.engine.preprocessed import PreprocessedModel
from nofluke.engine.runs import Outcome
from nofluke.engine.workers.shared_files import Ledger, Watch, with_own_files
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
from nofluke.training.learner import Fitted


@dataclass(frozen=True)
class WorkItem:
    spec: TrainSpec
    index: int  # of the trial
    metadata: TaskMetadata
    splits: dict[int, Splits]  # by replicate
    ledger: Ledger

    @property
    def trial(self) -> Trial:
        return self.spec.trials[self.index]

    @property
    def seeds(self) -> list[int]:
        """The seeds that a user's function is given."""
        return [Seeds(self.spec.seed, replicate, self.spec.init_seed).integer("weights") for replicate in self.splits]

    def require_one_replicate(self) -> None:
        if len(self.splits) > 1:
            raise TrainApart

    def with_rows(self) -> WorkItem:
        """Draw the rows of a trial whose sweep changes the data, which no dataset holds."""
        if not self.trial.data_config:
            return self
        task, spec = build_task(self.trial.data_config), self.spec
        splits = {replicate: sample_with_rows(task, spec.seed, replicate, spec.replicates) for replicate in self.splits}
        return replace(self, metadata=task.metadata(), splits=splits)


def train_item(item: WorkItem, progress: Callable[[float], None]) -> list[Outcome]:
    """Train the item's replicates, and return their outcomes in order."""
    learner = build_learner(item.spec.learner, item.trial.options)
    owner = short_hash(f"{item.spec.label} {item.index}".encode())
    watched = partial(with_own_files, partial(Watch, item.ledger, owner, item.seeds), label=item.spec.label)
    if isinstance(learner, Program) and not learner.is_watched():
        item.require_one_replicate()
        with taking_turns(item.ledger, owner, item.seeds[0]):
            return watched(partial(_run_program, item, learner))
    if isinstance(learner, Program):
        return watched(partial(_run_program, item, learner))
    if isinstance(learner, UserFunction | UserEstimator):
        item.require_one_replicate()
        outcomes = watched(lambda _: _fit_alone(item, learner, progress))
        if 0 in item.splits and not item.spec.same_start and (lines := learner.seeding([]).suspects):
            reseeded = replace(item, spec=item.spec.model_copy(update={"init_seed": item.spec.init_seed + 1}))
            if _predictions(watched(lambda _: _fit_alone(reseeded, learner, progress))) == _predictions(outcomes):
                raise copies_error(f"{item.spec.label} predicts the same whatever its seed", lines, USE_OWN_SEED)
        return outcomes
    shared = [*learner.code(), *map(load, item.trial.training.imports())]
    return watched(lambda _: Group(shared).run([partial(_fit_and_predict, item, progress)])[0])


def _fit_alone(item: WorkItem, learner: UserDefined, progress: Callable[[float], None]) -> list[Outcome]:
    """Train one replicate, and leave the user's globals and options as it found them."""

    def fit() -> list[Outcome]:
        with parameter_seeds() as seeds, optimised_parameters() as optimised:
            (outcome,) = _fit_and_predict(item, progress, seeds)
        return [replace(outcome, parameters=outcome.parameters or count_of(optimised))]

    return Group(learner.code()).run([fit])[0]


def _predictions(outcomes: list[Outcome]) -> bytes:
    return encode_by_kind(decode_by_kind(outcomes[0].arrays) | {"start": {}})


def _start(seeds: Collection[int]) -> dict[str, Array]:
    return {"parameter_seeds": np.array(sorted(seeds), dtype=np.uint64)} if seeds else {}


def _run_program(item: WorkItem, program: Program, watch: Watch) -> list[Outcome]:
    job = ProgramJob(item.seeds, item.trial.training, item.require_one_replicate, watch.replicate, watch.environment)
    with user_code(f"running {item.spec.label}"):
        reported, method = program.run(job)
    outcomes = []
    for own in reported:
        kinds = {"scores": own.scores, "curves": own.curves, "start": _start(own.parameter_seeds)}
        outcomes.append(Outcome(encode_by_kind(kinds), own.parameters, None, [method]))
    return outcomes


def _fit_and_predict(item: WorkItem, progress: Callable[[float], None], seeds: Collection[int] = ()) -> list[Outcome]:
    """Train and predict. `seeds` fills up with those under which the user's own code makes its parameters."""
    trial, passes = item.trial, 1 + item.trial.refit
    predictions: dict[str, list[Predictions]] = {}
    curves = Curves(item)

    def fit(held: float, sets: Sequence[str] | None, done: int) -> tuple[PreprocessedModel, Fitted]:
        model = PreprocessedModel(item.spec, trial, item.metadata, item.splits, held)
        names = sets or list(model.splits[0])
        observe = partial(curves.record, model, names)
        fitted = model.fit(progress=lambda share: progress((done + share) / passes), observe=observe, may_split=True)
        predictions.update(model.predict_sets(fitted.predict, names))
        return model, fitted

    with user_code(f"training {item.spec.label}"), np.errstate(all="ignore"):
        if trial.refit:
            fit(trial.hold_out, [VALIDATION], 0)
            forget_parameters()
        model, fitted = fit(trial.final_hold_out, None, passes - 1)
    outcomes, history = [], fitted.history
    for place in range(len(item.splits)):
        kinds = _to_store(place, model, fitted, predictions) | {"curves": curves.arrays(place), "start": _start(seeds)}
        if trial.data_config:  # no data stage holds these rows
            splits, classes = model.splits[place], bool(item.metadata.classes)
            kinds["targets"] = {name: rows.targets for name, rows in splits.items()}
            kinds["scored"] = {name: rows.scored(classes) for name, rows in splits.items()}
        steps = history.steps[place] if history.losses else None
        outcomes.append(Outcome(encode_by_kind(kinds), fitted.parameters, steps, sorted(history.methods)))
    return outcomes


def _to_store(
    place: int, model: PreprocessedModel, fitted: Fitted, predictions: dict[str, list[Predictions]]
) -> dict[str, dict[str, Any]]:
    """One replicate's arrays, by their kinds."""
    predicted = {name: of_all[place] for name, of_all in predictions.items()}
    return {
        "predictions": {name: each for name, each in predicted.items() if not isinstance(each, Summary)},
        "summaries": {name: each.values for name, each in predicted.items() if isinstance(each, Summary)},
        "preparation": model.preprocessing[place].state,
        "weights": fitted.weights[place] if fitted.weights else {},
        "history": fitted.history.losses[place]._asdict() if fitted.history.losses else {},
    }


class Curves:
    """Each replicate's scores during training, named `<set>/<metric>`."""

    def __init__(self, item: WorkItem) -> None:
        scoring = item.spec.scoring
        self._scorer = scoring and build_scorer(item.trial.data_config or scoring.data_config, scoring.metrics)
        if self._scorer:
            self._scorer.set_positive_class(item.metadata.positive)
        self._points: list[dict[int, dict[str, float]]] = [defaultdict(dict) for _ in item.splits]
        self._latest: dict[tuple[int, str], int] = {}  # the step, by place and set

    def record(
        self,
        trained: PreprocessedModel,
        sets: Sequence[str],
        step: int,
        place: int,
        predict: Callable[[Rows], Array],
        model: Callable[[], Any],
    ) -> None:
        assert self._scorer
        metadata = trained.job.metadata
        weights = cache(lambda: deepcopy(model().state_dict()))

        def model_copy() -> ModelCopy:
            model().load_state_dict(weights())  # an earlier metric may have changed them
            return ModelCopy(model(), trained, place)

        predictions = {
            name: trained.predict_set(lambda rows: [predict(rows[0])], name, [place])[0]
            for name in sets
            if name not in metadata.rollouts
        }
        for name, predicted in predictions.items():
            rows = trained.splits[place][name]
            origin = Origin(partial(rows.take, slice(None)), model_copy)
            scores = self._scorer.scores(name, predicted, rows.targets, rows.scored(bool(metadata.classes)), origin)
            named = {f"{name}/{metric}": value for metric, value in scores.items()}
            if step <= self._latest.get((place, name), 0):  # its training has been started again
                for point in self._points[place].values():
                    for stale in named:
                        point.pop(stale, None)
            self._points[place][step] |= named
            self._latest[place, name] = step

    def arrays(self, place: int) -> dict[str, Array]:
        """Return one replicate's curves.

        With `refit`, the validation rows' scores come from the first training, which has fewer steps.
        """
        points = {step: point for step, point in sorted(self._points[place].items()) if point}
        names = {name for each in points.values() for name in each}
        found = {name: np.array([each.get(name, np.nan) for each in points.values()]) for name in names}
        return found | {"step": np.array(list(points))} if points else {}
