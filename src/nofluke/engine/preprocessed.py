"""A learner together with the preprocessing that stands between it and the raw rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nofluke.data.preprocessing import Preprocessing
from nofluke.data.probabilities import Predictions, Summary, is_summarised, slices, summarise
from nofluke.data.rows import VALIDATION, Array, Rows, Splits, TaskMetadata, hold_out
from nofluke.data.seeds import Seeds
from nofluke.engine.plan.catalog import build_learner
from nofluke.engine.plan.specs import TrainSpec, Trial
from nofluke.errors import UserError
from nofluke.models.user_defined import UserDefined
from nofluke.training.learner import Fitted, Job, Learner, Predict, Weights

_EXAMPLES = 1000  # of the training rows, which are enough to restore a model with


class PreprocessedModel:
    """A learner and its preprocessing, for some replicates of one trial.

    `held` is the share of rows that is set aside.
    """

    def __init__(
        self,
        spec: TrainSpec,
        trial: Trial,
        metadata: TaskMetadata,
        replicates: dict[int, Splits],
        held: float,
        stored: Sequence[dict[str, Array]] = (),
    ) -> None:
        self.learner: Learner = build_learner(spec.learner, trial.options)
        if isinstance(self.learner, UserDefined):
            self.learner = self.learner.model_copy(update={"same_start": spec.same_start})
        seeds = [Seeds(spec.seed, replicate, spec.init_seed) for replicate in replicates]
        self.splits = [dict(splits) for splits in replicates.values()]
        for splits, own_seeds in zip(self.splits, seeds, strict=True):
            if held:
                splits["train"], splits[VALIDATION] = hold_out(splits["train"], held, own_seeds)
        if stored or self.learner.takes_raw_rows:
            states = zip(stored or [{}] * len(seeds), seeds, strict=True)
            self.preprocessing = [Preprocessing(trial.prepare, metadata, *state) for state in states]
        else:
            self.preprocessing = [
                Preprocessing.fit(trial.prepare, metadata, splits["train"], own)
                for splits, own in zip(self.splits, seeds, strict=True)
            ]
        self._keeps_selections = self.learner.takes_selections(trial.training)
        self._sets: dict[str, list[Rows]] = {}
        if stored:
            train = self._prepare([splits["train"].take(slice(_EXAMPLES)) for splits in self.splits])
        else:
            train = self._prepared("train")
        self.job = Job(metadata, trial.training, seeds, train)

    def fit(self) -> Fitted:
        return self.learner.fit(self.training_job())

    def training_job(self, **hooks: Any) -> Job:
        """Return the job that trains the replicates. `hooks` are further fields of it."""
        validation = self._prepared(VALIDATION) if VALIDATION in self.splits[0] else []
        return replace(self.job, train=self._prepared("train"), validation=validation, **hooks)

    def restore(self, weights: list[Weights]) -> Fitted:
        return self.learner.restore(self.job, weights)

    def predict_sets(self, predict: Predict, names: Sequence[str]) -> dict[str, list[Predictions]]:
        """Predict the named sets for every replicate.

        A `fit_predict` function is given all the sets that have one shape of row at once.
        """
        if not self.learner.takes_raw_rows:
            rolled_out = self._roll_out_sets(predict, [name for name in names if name in self.job.metadata.rollouts])
            indices = range(len(self.splits))
            return {name: rolled_out.get(name) or self.predict_set(predict, name, indices) for name in names}
        if self.job.metadata.rollouts:
            raise UserError("a fit_predict function would be trained again for every step of a rollout")
        alike: dict[object, list[str]] = {}
        for name in sorted(set(names) - {"train"}, key=lambda name: (name != VALIDATION, name != "test", name)):
            alike.setdefault(self.splits[0][name].form(), []).append(name)
        found: dict[str, list[Predictions]] = {name: [] for group in alike.values() for name in group}
        for joined in alike.values():
            sets = [[splits[name] for name in joined] for splits in self.splits]
            for own, outputs in zip(sets, self.predict(predict, list(map(Rows.joined, sets))), strict=True):
                parts = np.split(outputs, np.cumsum([len(rows) for rows in own[:-1]]).astype(int))
                for name, rows, part in zip(joined, own, parts, strict=True):
                    found[name].append(self._kept(part, rows))
        return found

    def predict_set(self, predict: Predict, name: str, indices: Sequence[int]) -> list[Predictions]:
        """Predict one set for the chosen replicates, which are those that `predict` is for."""
        classes, first = self.job.metadata.classes, self.splits[0][name]
        if name in self.job.metadata.rollouts:
            return self._roll_out_sets(predict, [name])[name]
        rows = [self._prepared(name)[index] for index in indices]
        if not is_summarised(first.targets, classes):
            return [
                self.preprocessing[index].predictions(own) for index, own in zip(indices, predict(rows), strict=True)
            ]
        parts = partial(self._in_parts, predict, rows)
        summaries = [list(map(summarise, outputs, targets, strict=True)) for outputs, targets in parts()]

        def own_parts(index: int) -> Iterator[Array]:
            return (outputs[index] for outputs, _ in parts() if len(outputs[index]))

        return [
            Summary(np.concatenate(own), classes, partial(own_parts, index))
            for index, own in enumerate(zip(*summaries, strict=True))
        ]

    def probabilities(self, predict: Predict, name: str) -> Iterator[Array]:
        """Yield the first replicate's class probabilities, for some rows at a time."""
        if self.learner.takes_raw_rows:
            return iter(predict([self.splits[0][name]]))
        return (outputs[0] for outputs, _ in self._in_parts(predict, self._prepared(name)))

    def predict(self, predict: Predict, rows: Sequence[Rows]) -> list[Array]:
        outputs = zip(self.preprocessing, predict(self._prepare(rows)), strict=True)
        return [preprocessing.predictions(predicted) for preprocessing, predicted in outputs]

    def _in_parts(self, predict: Predict, rows: Sequence[Rows]) -> Iterator[tuple[list[Array], list[Array]]]:
        """Yield each replicate's probabilities and targets, for some rows at a time.

        One whose rows have run out predicts its first row, and that is dropped.
        """
        longest = max(rows, key=len)
        for part in slices(longest.targets, self.job.metadata.classes, self.job.training.batch_size):
            targets = [own.targets[part] for own in rows]
            outputs = predict([own.take(part if part.start < len(own) else slice(1)) for own in rows])
            yield [output[: len(own)] for output, own in zip(outputs, targets, strict=True)], targets

    def _kept(self, outputs: Array, rows: Rows) -> Predictions:
        classes = self.job.metadata.classes
        if not is_summarised(rows.targets, classes):
            return outputs
        return Summary(summarise(outputs, rows.targets), classes, lambda: iter([outputs]))

    def _roll_out_sets(self, predict: Predict, names: Sequence[str]) -> dict[str, list[Predictions]]:
        """Roll out the named sets.

        A set that starts from the same inputs as a longer one gets the beginning of that one's predictions.
        """
        found: dict[str, list[Predictions]] = {}
        longest: dict[object, list[Array]] = {}  # by the inputs
        for name in sorted(names, key=lambda name: -self.splits[0][name].targets.shape[1]):
            rows = [splits[name] for splits in self.splits]
            start = tuple((own.inputs.shape, own.inputs.tobytes()) for own in rows)
            if start not in longest:
                longest[start] = self._roll_out(predict, rows)
            found[name] = [own[:, : rows[0].targets.shape[1]] for own in longest[start]]
        return found

    def _roll_out(self, predict: Predict, rows: Sequence[Rows]) -> list[Array]:
        """Feed predictions back as inputs until they are as long as the targets."""
        history, length = rows[0].inputs.shape[1], rows[0].targets.shape[1]
        window = self.job.output_shape[0]
        series = [np.asarray(given.inputs) for given in rows]
        while series[0].shape[1] < history + length:
            latest = [
                Rows(own[:, -history:], given.targets[:, :window]) for own, given in zip(series, rows, strict=True)
            ]
            series = [np.concatenate(pair, axis=1) for pair in zip(series, self.predict(predict, latest), strict=True)]
        return [own[:, history : history + length] for own in series]

    def _prepared(self, name: str) -> list[Rows]:
        if name not in self._sets:
            self._sets[name] = self._prepare([splits[name] for splits in self.splits])
        return self._sets[name]

    def _prepare(self, sets: Sequence[Rows]) -> list[Rows]:
        pairs = zip(self.preprocessing, sets, strict=True)
        return [preprocessing.rows(rows, self._keeps_selections) for preprocessing, rows in pairs]
