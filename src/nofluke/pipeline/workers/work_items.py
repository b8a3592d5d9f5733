"""A work item is a group of replicates of one recipe, with all that a worker needs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nofluke.config.imports import user_code
from nofluke.data.preprocessing import Preprocessing
from nofluke.data.rows import VALIDATION, Array, Rows, Splits, TaskMetadata, hold_out
from nofluke.data.seeds import Seeds
from nofluke.errors import UserError
from nofluke.pipeline.storage.files import encode_arrays
from nofluke.pipeline.storage.runs import key
from nofluke.plan.catalog import build_learner
from nofluke.plan.specs import TrainSpec, Trial
from nofluke.training.learner import Fitted, Job, Learner


@dataclass(frozen=True)
class WorkItem:
    spec: TrainSpec
    index: int  # of the trial
    metadata: TaskMetadata
    splits: dict[int, Splits]  # by replicate

    @property
    def trial(self) -> Trial:
        return self.spec.trials[self.index]

    def one_by_one(self) -> list["WorkItem"]:
        return [replace(self, splits={replicate: splits}) for replicate, splits in self.splits.items()]


def group_size(trial: Trial, splits: Splits) -> int:
    """Fewer replicates to an item where each has many rows, so that a worker's memory stays bounded."""
    values = sum(rows.raw_inputs.size + rows.targets.size for rows in splits.values())
    return max(1, min(trial.group, (2**28 if trial.training.device == "cuda" else 2**24) // values))


@dataclass(frozen=True)
class Outcome:
    arrays: bytes
    parameters: int | None
    steps: list[int]
    methods: frozenset[str]
    seconds: float


class PreprocessedModel:
    """A work item's learner, with the preprocessing that stands between it and the raw rows."""

    def __init__(self, item: WorkItem, held: float, stored: Sequence[dict[str, Array]] = ()) -> None:
        spec, trial = item.spec, item.trial
        self.learner: Learner = build_learner(spec.learner, trial.options)
        seeds = [Seeds(spec.seed, replicate, spec.init_seed) for replicate in item.splits]
        self.splits = [dict(splits) for splits in item.splits.values()]
        for splits, own_seeds in zip(self.splits, seeds, strict=True):
            if held:
                splits["train"], splits[VALIDATION] = hold_out(splits["train"], held, own_seeds)
        if stored or self.learner.takes_raw_rows:
            states = zip(stored or [{}] * len(seeds), seeds, strict=True)
            self.preprocessing = [Preprocessing(trial.prepare, item.metadata, *each) for each in states]
        else:
            self.preprocessing = [
                Preprocessing.fit(trial.prepare, item.metadata, each["train"], own)
                for each, own in zip(self.splits, seeds, strict=True)
            ]
        validation = self._prepared(self.rows(VALIDATION)) if held else []
        self.job = Job(item.metadata, trial.training, seeds, self._prepared(self.rows("train")), validation)

    def rows(self, name: str) -> list[Rows]:
        return [splits[name] for splits in self.splits]

    def fit(self, progress: Callable[[float], None]) -> Fitted:
        return self.learner.fit(replace(self.job, progress=progress, may_split=True))

    def predict_set(self, fitted: Fitted, name: str) -> list[Array]:
        return (self._roll_out if name in self.job.metadata.rollouts else self.predict)(fitted, self.rows(name))

    def predict(self, fitted: Fitted, rows: Sequence[Rows]) -> list[Array]:
        outputs = fitted.predict(self._prepared(rows))
        return [each.predictions(own) for each, own in zip(self.preprocessing, outputs, strict=True)]

    def _roll_out(self, fitted: Fitted, rows: Sequence[Rows]) -> list[Array]:
        """Feed predictions back as inputs until they are as long as the targets."""
        if self.learner.takes_raw_rows:
            raise UserError("a fit_predict function would be trained again for every step of a rollout")
        history, length = rows[0].inputs.shape[1], rows[0].targets.shape[1]
        window = self.job.output_shape[0]
        series = [each.inputs for each in rows]
        while series[0].shape[1] < history + length:
            latest = [Rows(own[:, -history:], each.targets[:, :window]) for own, each in zip(series, rows, strict=True)]
            series = [np.concatenate(pair, axis=1) for pair in zip(series, self.predict(fitted, latest), strict=True)]
        return [own[:, history : history + length] for own in series]

    def _prepared(self, rows: Sequence[Rows]) -> list[Rows]:
        return [each.rows(own) for each, own in zip(self.preprocessing, rows, strict=True)]


def train_item(item: WorkItem, progress: Callable[[float], None]) -> Outcome:
    started, passes = time.perf_counter(), 1 + item.trial.refit
    predictions: dict[str, list[Array]] = {}
    with user_code(f"training {item.spec.name}"), np.errstate(all="ignore"):
        if item.trial.refit:
            trial = PreprocessedModel(item, item.trial.hold_out)
            predictions[VALIDATION] = trial.predict_set(trial.fit(lambda share: progress(share / 2)), VALIDATION)
        model = PreprocessedModel(item, item.trial.final_hold_out)
        fitted = model.fit(lambda share: progress((passes - 1 + share) / passes))
        for name in model.splits[0]:
            if not (name == "train" and model.learner.takes_raw_rows):
                predictions[name] = model.predict_set(fitted, name)
    arrays: dict[str, Array] = {}
    for place, replicate in enumerate(item.splits):
        kinds: dict[str, dict[str, Any]] = {
            "predictions": {name: each[place] for name, each in predictions.items()},
            "preparation": model.preprocessing[place].state,
            "weights": fitted.weights[place] if fitted.weights else {},
            "history": {"loss": fitted.history.losses[place]} if fitted.history.losses else {},
            "targets": {},
            "scored": {},
        }
        if item.trial.data_config:  # no data stage holds these rows
            for name, rows in model.splits[place].items():
                kinds["targets"][name], kinds["scored"][name] = (
                    rows.targets,
                    rows.scored(bool(item.metadata.classes)),
                )
        arrays |= {
            key(item.index, replicate, kind, name): array
            for kind, named in kinds.items()
            for name, array in named.items()
        }
    history, seconds = fitted.history, time.perf_counter() - started
    return Outcome(encode_arrays(arrays), fitted.parameters, history.steps, history.methods, seconds)
