"""A packet is one unit of training: a group of replicates of one recipe, with all that a worker needs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nofluke.config.imports import load, own_code
from nofluke.config.units import Point, TrainUnit
from nofluke.errors import UserError
from nofluke.rows import VALIDATION, Array, Problem, Rows, Seeds, Splits, hold_out
from nofluke.storage.files import encode_arrays
from nofluke.storage.runs import key
from nofluke.training.learner import Fitted, Job, Learner
from nofluke.training.preparation import Preparation


@dataclass(frozen=True)
class Packet:
    unit: TrainUnit
    index: int  # of the point
    problem: Problem
    splits: dict[int, Splits]  # by replicate

    @property
    def point(self) -> Point:
        return self.unit.points[self.index]

    def one_by_one(self) -> list["Packet"]:
        return [replace(self, splits={replicate: splits}) for replicate, splits in self.splits.items()]


def group_size(point: Point, splits: Splits) -> int:
    """Fewer replicates to a packet where each has many rows, so that a worker's memory stays bounded."""
    values = sum(rows.inputs.size + rows.targets.size for rows in splits.values())
    return max(1, min(point.group, (2**28 if point.training.device == "cuda" else 2**24) // values))


@dataclass(frozen=True)
class Outcome:
    arrays: bytes
    parameters: int | None
    steps: list[int]
    methods: frozenset[str]
    seconds: float


class Trainee:
    """A packet's learner, with the preparation that stands between it and the raw rows."""

    def __init__(self, packet: Packet, held: float, stored: Sequence[dict[str, Array]] = ()) -> None:
        unit, point = packet.unit, packet.point
        self.learner: Learner = load(unit.learner).model_validate(point.options)
        seeds = [Seeds(unit.seed, replicate, unit.init_seed) for replicate in packet.splits]
        self.splits = [dict(splits) for splits in packet.splits.values()]
        for splits, own_seeds in zip(self.splits, seeds, strict=True):
            if held:
                splits["train"], splits[VALIDATION] = hold_out(splits["train"], held, own_seeds)
        if stored or self.learner.takes_raw_rows:
            states = zip(stored or [{}] * len(seeds), seeds, strict=True)
            self.preparations = [Preparation(point.prepare, packet.problem, *each) for each in states]
        else:
            self.preparations = [
                Preparation.fit(point.prepare, packet.problem, each["train"], own)
                for each, own in zip(self.splits, seeds, strict=True)
            ]
        validation = self._prepared(self.rows(VALIDATION)) if held else []
        self.job = Job(packet.problem, point.training, seeds, self._prepared(self.rows("train")), validation)

    def rows(self, name: str) -> list[Rows]:
        return [splits[name] for splits in self.splits]

    def fit(self, progress: Callable[[float], None]) -> Fitted:
        return self.learner.fit(replace(self.job, progress=progress, may_split=True))

    def predict_set(self, fitted: Fitted, name: str) -> list[Array]:
        return (self._roll_out if name in self.job.problem.rollouts else self.predict)(fitted, self.rows(name))

    def predict(self, fitted: Fitted, rows: Sequence[Rows]) -> list[Array]:
        outputs = fitted.predict(self._prepared(rows))
        return [each.predictions(own) for each, own in zip(self.preparations, outputs, strict=True)]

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
        return [each.rows(own) for each, own in zip(self.preparations, rows, strict=True)]


def train_packet(packet: Packet, progress: Callable[[float], None]) -> Outcome:
    started, passes = time.perf_counter(), 1 + packet.point.refit
    predictions: dict[str, list[Array]] = {}
    with own_code(f"training {packet.unit.name}"), np.errstate(all="ignore"):
        if packet.point.refit:
            trial = Trainee(packet, packet.point.hold_out)
            predictions[VALIDATION] = trial.predict_set(trial.fit(lambda share: progress(share / 2)), VALIDATION)
        trainee = Trainee(packet, packet.point.final_hold_out)
        fitted = trainee.fit(lambda share: progress((passes - 1 + share) / passes))
        for name in trainee.splits[0]:
            if not (name == "train" and trainee.learner.takes_raw_rows):
                predictions[name] = trainee.predict_set(fitted, name)
    arrays: dict[str, Array] = {}
    for place, replicate in enumerate(packet.splits):
        kinds: dict[str, dict[str, Any]] = {
            "predictions": {name: each[place] for name, each in predictions.items()},
            "preparation": trainee.preparations[place].state,
            "weights": fitted.weights[place] if fitted.weights else {},
            "history": {"loss": fitted.history.losses[place]} if fitted.history.losses else {},
            "targets": {},
            "scored": {},
        }
        if packet.point.sampling:  # no data stage holds these rows
            for name, rows in trainee.splits[place].items():
                kinds["targets"][name], kinds["scored"][name] = (
                    rows.targets,
                    rows.scored(bool(packet.problem.classes)),
                )
        arrays |= {
            key(packet.index, replicate, kind, name): array
            for kind, named in kinds.items()
            for name, array in named.items()
        }
    history, seconds = fitted.history, time.perf_counter() - started
    return Outcome(encode_arrays(arrays), fitted.parameters, history.steps, history.methods, seconds)
