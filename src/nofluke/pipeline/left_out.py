"""Score each variant again with blocks of a fixed test set left out, which shows how much those rows decide."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from nofluke.data.overlap import row_keys
from nofluke.data.probabilities import Summary
from nofluke.data.rows import UNSEEN, Array, Rows
from nofluke.pipeline.scoring import Evaluator, PredictedSet, Source
from nofluke.pipeline.storage.runs import Run
from nofluke.stats import jackknife
from nofluke.stats.jackknife import BLOCKS_FOR_MEANS, BLOCKS_FOR_OTHERS, REPLICATES_USED
from nofluke.stats.metrics import Scorer

TrialKey = tuple[str, int]  # the name of a run or a baseline, and a trial's number
LeftOut = dict[TrialKey, dict[str, Array]]  # then by column

_FEWEST_RECORDS = 50  # below which identical inputs are the task's nature, and no copies of a record
_FEWEST_REPLICATES = 8
_MOST_VALUES = 2**22  # in all the replicates that a metric is to go through for each block


def of_predictions(evaluator: Evaluator, sources: Mapping[TrialKey, Source], groups: Array | None) -> LeftOut:
    """`groups` numbers the test rows that belong together, where the task knows of any."""
    probes = evaluator.replicate(0).predicted(sources["random_guess", 0])
    first = _groups(evaluator, 0, groups)
    columns = {
        name: _Column.of(evaluator.scorer, rows, metric, probes[rows], first[rows])
        for name, (rows, metric) in evaluator.scorer.columns.items()
        if rows != "train" and _can_be_cut(evaluator.scorer, metric, probes[rows])
    }
    found: dict[TrialKey, dict[str, list[Array]]] = {key: defaultdict(list) for key in sources}
    for replicate in range(min(evaluator.data.about.data_config.replicates, REPLICATES_USED)):
        own_groups = _groups(evaluator, replicate, groups)
        for key, source in sources.items():
            sets = evaluator.replicate(replicate).predicted(source)
            for name, column in columns.items():
                if column.rows in sets and replicate < column.replicates:
                    found[key][name].append(column.left_out(sets[column.rows], own_groups[column.rows]))
    return {key: {name: np.array(table) for name, table in tables.items()} for key, tables in found.items()}


def of_reported(runs: Mapping[TrialKey, Run], columns: list[str], replicates: int) -> LeftOut:
    """For the columns in which every replicate gave a score for each test row."""
    found: LeftOut = {key: {} for key in runs}
    reported = {
        key: [run.arrays(key[1], replicate, "scores") for replicate in range(min(replicates, REPLICATES_USED))]
        for key, run in runs.items()
    }
    for column in columns:
        by_row = {key: [scores.get(column, np.array(np.nan)) for scores in own] for key, own in reported.items()}
        by_row = {key: own for key, own in by_row.items() if any(scores.ndim for scores in own)}
        count = min([BLOCKS_FOR_MEANS, *(len(scores) for own in by_row.values() for scores in own if scores.ndim)])
        for key, own in by_row.items():
            found[key][column] = np.array([_of_one_replicate(scores, count) for scores in own])
    return found


def _of_one_replicate(scores: Array, count: int) -> Array:
    if not scores.ndim or not np.isfinite(scores).all():
        return _diverged(count)
    return jackknife.left_out_means(scores, jackknife.dealt(len(scores), count), count)


def _diverged(count: int) -> Array:
    """Its stand-in score is the same whatever the rows."""
    return np.ones(count)


@dataclass(frozen=True)
class _Column:
    scorer: Scorer
    rows: str
    metric: str
    is_mean: bool  # over the scored targets, so that each block has to be scored only by itself
    blocks: int
    replicates: int

    @classmethod
    def of(cls, scorer: Scorer, rows: str, metric: str, probe: PredictedSet, groups: Array) -> "_Column":
        """It is a mean if it behaves as one on the random guesses."""
        size = len(np.unique(groups))
        as_mean = cls(scorer, rows, metric, True, max(1, min(size, BLOCKS_FOR_MEANS)), REPLICATES_USED)
        if as_mean._behaves_as_mean(probe, groups):
            return as_mean
        values = probe.predicted.values if isinstance(probe.predicted, Summary) else probe.predicted
        replicates = max(_FEWEST_REPLICATES, _MOST_VALUES // max(1, values.size))
        return cls(scorer, rows, metric, False, max(1, min(size, BLOCKS_FOR_OTHERS)), replicates)

    def left_out(self, rows: PredictedSet, groups: Array) -> Array:
        if isinstance(rows.predicted, Summary) and self.scorer.metrics[self.metric].needs != "summary":
            rows = rows._replace(predicted=rows.predicted.whole())
        if not rows.is_finite or np.isinf(self.scorer.score(self.metric, *rows)):
            return _diverged(self.blocks)
        # A sweep may have changed the rows.
        blocks = _blocks(groups if len(groups) == len(rows.targets) else np.arange(len(rows.targets)), self.blocks)
        if self.is_mean:
            scores, weights = self._by_block(rows, blocks)
            return jackknife.left_out_means(scores, np.arange(self.blocks), self.blocks, weights)
        return jackknife.left_out_scores(partial(self._score, rows), blocks, self.blocks)

    def _behaves_as_mean(self, probe: PredictedSet, groups: Array) -> bool:
        if self.blocks < 2:
            return False
        try:
            scores, weights = self._by_block(probe, _blocks(groups, self.blocks))
        except ValueError:  # it cannot score so few rows
            return False
        whole = self.scorer.score(self.metric, *probe)
        return bool(np.ptp(scores) and np.isclose(np.average(scores, weights=weights), whole, rtol=1e-9, atol=0))

    def _by_block(self, rows: PredictedSet, blocks: Array) -> tuple[Array, Array]:
        """Each block's own score, and its number of scored targets."""
        weights = np.bincount(blocks, rows.scored.reshape(len(blocks), -1).sum(axis=1), self.blocks)
        scores = [self._score(rows, blocks == block) if weights[block] else 0.0 for block in range(self.blocks)]
        return np.array(scores), weights

    def _score(self, rows: PredictedSet, chosen: Array) -> float:
        return self.scorer.score(self.metric, *rows.take(chosen)) if chosen.any() else np.nan


def _can_be_cut(scorer: Scorer, metric: str, rows: PredictedSet) -> bool:
    """Probabilities that are too many to hold would have to be predicted again for every block."""
    is_huge = isinstance(rows.predicted, Summary) and rows.predicted.is_huge
    return len(rows.targets) > 0 and not (is_huge and scorer.metrics[metric].needs != "summary")


def _blocks(groups: Array, count: int) -> Array:
    distinct, numbers = np.unique(groups, return_inverse=True)
    return jackknife.dealt(len(distinct), count)[numbers]


def _groups(evaluator: Evaluator, replicate: int, declared: Array | None) -> dict[str, Array]:
    """For each set, a number for each row, which it keeps if another replicate has the rows in another order."""
    own = evaluator.replicate(replicate)
    found = {name: _records(rows) for name, rows in own.splits.items() if name != "train"}
    if declared is not None:
        found["test"] = declared
    return found if own.unseen is None else found | {UNSEEN: found["test"][own.unseen]}


def _records(rows: Rows) -> Array:
    inputs = row_keys(rows)
    if len(np.unique(inputs)) >= _FEWEST_RECORDS:
        return inputs
    return row_keys(rows, targets=True).argsort(kind="stable").argsort()
