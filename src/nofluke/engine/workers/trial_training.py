"""Some replicates of one trial of a model, from their rows to the arrays that are stored."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nofluke.data.probabilities import Predictions, Summary
from nofluke.data.rows import VALIDATION, Array, Splits, TaskMetadata
from nofluke.engine.encoding import encode_by_kind
from nofluke.engine.origins import ModelCopy, Origin
from nofluke.engine.plan.catalog import build_scorer
from nofluke.engine.plan.specs import FIRST_RACED, RaceSpec, Scoring, TrainSpec, Trial
from nofluke.engine.preprocessed import PreprocessedModel
from nofluke.engine.runs import Outcome
from nofluke.engine.workers.curves import Curves
from nofluke.training.learner import Fitted, Job

if TYPE_CHECKING:
    from nofluke.stats.metrics import Scorer

Kinds = dict[str, dict[str, Any]]  # one replicate's arrays, by their kinds


class TrialTraining:
    """For each of its `passes`, `start` gives a job, and `predict` takes what was fitted to it."""

    def __init__(self, spec: TrainSpec, trial: Trial, metadata: TaskMetadata, splits: dict[int, Splits]) -> None:
        self._spec, self._trial, self._metadata, self._splits = spec, trial, metadata, splits
        self._race = spec.race if min(splits) >= FIRST_RACED else None
        self._curves = Curves(self._scorer(spec.scoring), len(splits))
        self._predictions: dict[str, list[Predictions]] = {}

    @property
    def passes(self) -> list[bool]:
        """Whether each training only serves to score the validation rows. A race's winner has been scored already."""
        if self._race:
            return [True]
        return [True, False] if self._trial.refit and not self._spec.race else [False]

    def start(self, only_validates: bool, progress: Callable[[float], None]) -> Job:
        held = self._trial.hold_out if only_validates else self._trial.final_hold_out
        self.model = PreprocessedModel(self._spec, self._trial, self._metadata, self._splits, held)
        self._sets = [VALIDATION] if only_validates else list(self.model.splits[0])
        observed = self._sets
        if self._race:
            observed = sorted({curve.partition("/")[0] for curve, _, _ in self._race.goal or []})
        observe = partial(self._curves.record, self.model, observed)
        return self.model.training_job(progress=progress, observe=observe, may_split=True)

    def predict(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._predictions |= self.model.predict_sets(fitted.predict, self._sets)

    def outcomes(self, shared: Kinds) -> list[Outcome]:
        """With the `shared` arrays in each."""
        outcomes, history = [], self._fitted.history
        scorer = self._scorer(self._race.scoring) if self._race else None
        for place in range(len(self._splits)):
            kinds = self._for_the_race(self._race, scorer, place) if self._race and scorer else self._in_full(place)
            steps = history.steps[place] if history.losses else None
            arrays = encode_by_kind(kinds | shared)
            outcomes.append(Outcome(arrays, self._fitted.parameters, steps, sorted(history.methods)))
        return outcomes

    def _in_full(self, place: int) -> Kinds:
        predicted = {name: of_all[place] for name, of_all in self._predictions.items()}
        kinds = self._course(place) | {
            "predictions": {name: own for name, own in predicted.items() if not isinstance(own, Summary)},
            "summaries": {name: own.values for name, own in predicted.items() if isinstance(own, Summary)},
            "preparation": self.model.preprocessing[place].state,
            "weights": self._fitted.weights[place] if self._fitted.weights else {},
        }
        if self._trial.data_config:  # no data stage holds these rows
            splits, classes = self.model.splits[place], bool(self._metadata.classes)
            kinds["targets"] = {name: rows.targets for name, rows in splits.items()}
            kinds["scored"] = {name: rows.scored(classes) for name, rows in splits.items()}
        return kinds

    def _course(self, place: int) -> Kinds:
        losses = self._fitted.history.losses
        return {"history": losses[place]._asdict() if losses else {}, "curves": self._curves.arrays(place)}

    def _for_the_race(self, race: RaceSpec, scorer: Scorer, place: int) -> Kinds:
        """Its score on the validation rows, or the curves that a goal is read from. No test row is predicted."""
        if race.goal:
            return self._course(place)
        rows, predicted = self.model.splits[place][VALIDATION], self._predictions[VALIDATION][place]
        origin = Origin(partial(rows.take, slice(None)), partial(self._model_copy, place))
        scored = rows.scored(bool(self._metadata.classes))
        scores = scorer.scores(VALIDATION, predicted, rows.targets, scored, origin, only=[race.metric])
        found: dict[str, Array] = {name: np.array(score) for name, score in scores.items()}
        return {"scores": found}

    def _model_copy(self, place: int) -> ModelCopy:
        """A learner that keeps no weights has one replicate at a time."""
        weights = self._fitted.weights[place] if self._fitted.weights else {}
        if self.model.learner.can_restore(weights):
            return ModelCopy(self.model.restore([weights]).model(), self.model, place)
        return ModelCopy(deepcopy(self._fitted.model()), self.model, place)

    def _scorer(self, scoring: Scoring | None) -> Scorer | None:
        if not scoring:
            return None
        scorer = build_scorer(self._trial.data_config or scoring.data_config, scoring.metrics)
        scorer.set_positive_class(self._metadata.positive)
        return scorer
