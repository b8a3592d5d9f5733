"""Score each variant again with blocks of a fixed test set left out, which shows how much those rows decide."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from nofluke.data.overlap import row_keys
from nofluke.data.probabilities import Summary
from nofluke.data.rows import UNSEEN, Array, Rows
from nofluke.engine.evaluation.scoring import Evaluator, PredictedSet, ReplicateRows, Source, has_replicate
from nofluke.engine.runs import Run
from nofluke.errors import UserError
from nofluke.stats import jackknife
from nofluke.stats.jackknife import BLOCKS_FOR_MEANS, BLOCKS_FOR_OTHERS, REPLICATES_USED
from nofluke.stats.metrics import Scorer

TrialKey = tuple[str, int]  # the name of a run or a baseline, and a trial's number
LeftOut = dict[TrialKey, dict[str, Array]]  # then by column

_FEWEST_RECORDS = 50  # below which identical inputs are the task's nature, and no copies of a record
_FEWEST_REPLICATES = 8
_MOST_VALUES = 2**22  # in all the replicates that a metric is to go through for each block


def of_predictions(evaluator: Evaluator, sources: Mapping[TrialKey, Source]) -> LeftOut:
    with warnings.catch_warnings(action="ignore"):  # a metric may complain of a small block
        return _of_predictions(evaluator, sources, _columns(evaluator, sources["random_guess", 0]))


def _columns(evaluator: Evaluator, guess: Source) -> dict[str, _Column]:
    probes, groups = evaluator.replicate(0).predicted(guess), _groups(evaluator.replicate(0))
    columns = {
        name: _Column.of(evaluator.scorer, rows, metric, probes[rows], groups[rows])
        for name, (rows, metric) in evaluator.scorer.columns.items()
        if rows != "train"
    }
    return {name: column for name, column in columns.items() if column}


def _of_predictions(evaluator: Evaluator, sources: Mapping[TrialKey, Source], columns: dict[str, _Column]) -> LeftOut:
    found: dict[TrialKey, dict[str, list[Array]]] = {key: defaultdict(list) for key in sources}
    known: dict[tuple[str, bytes], Array] = {}  # many models predict the same for every replicate
    for replicate in range(min(evaluator.data.about.data_config.replicates, REPLICATES_USED)):
        groups = _groups(evaluator.replicate(replicate))
        for key, source in sources.items():
            sets = evaluator.replicate(replicate).predicted(source) if has_replicate(source, replicate) else {}
            for name, column in columns.items():
                if column.rows in sets and replicate < column.replicates:
                    digest = None if evaluator.scorer.needs_model(column.metric) else _digest(sets[column.rows])
                    question = name, digest or repr((key, replicate)).encode()
                    if question not in known:
                        known[question] = column.left_out(sets[column.rows], groups[column.rows])
                    found[key][name].append(known[question])
    return {key: {name: np.array(table) for name, table in tables.items()} for key, tables in found.items()}


def _digest(rows: PredictedSet) -> bytes | None:
    """A summary does not tell all that was predicted."""
    if isinstance(rows.predicted, Summary):
        return None
    return hashlib.sha256(rows.predicted.tobytes() + rows.targets.tobytes()).digest()


def of_reported(runs: Mapping[TrialKey, Run], columns: list[str]) -> LeftOut:
    """For the columns in which the replicates gave a score for each test row, and so all gave equally many."""
    found: LeftOut = {key: {} for key in runs}
    reported = {
        key: [run.arrays(key[1], k, "scores") for k in range(min(run.about.spec.replicates, REPLICATES_USED))]
        for key, run in runs.items()
    }
    for column in columns:
        by_row = {key: [scores.get(column, np.array(np.nan)) for scores in own] for key, own in reported.items()}
        by_row = {key: own for key, own in by_row.items() if len({len(scores) for scores in own if scores.ndim}) == 1}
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
    def of(cls, scorer: Scorer, rows: str, metric: str, probe: PredictedSet, groups: Array) -> _Column | None:
        """It is a mean if it behaves as one on the random guesses."""
        if not _can_be_cut(scorer, metric, probe):
            return None
        size = len(np.unique(groups))
        as_mean = cls(scorer, rows, metric, True, max(1, min(size, BLOCKS_FOR_MEANS)), REPLICATES_USED)
        if as_mean._behaves_as_mean(probe, groups):
            return as_mean
        values = probe.predicted.values if isinstance(probe.predicted, Summary) else probe.predicted
        replicates = min(max(_FEWEST_REPLICATES, _MOST_VALUES // values.size), REPLICATES_USED // 2)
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
        scores, weights = self._by_block(probe, _blocks(groups, self.blocks))
        whole = self.scorer.score(self.metric, *probe)
        return bool(np.ptp(scores) and np.isclose(np.average(scores, weights=weights), whole, rtol=1e-9, atol=0))

    def _by_block(self, rows: PredictedSet, blocks: Array) -> tuple[Array, Array]:
        """Each block's own score, and its number of scored targets."""
        weights = np.bincount(blocks, rows.scored.reshape(len(blocks), -1).sum(axis=1), self.blocks)
        scores = [self._score(rows, blocks == block) if weights[block] else 0.0 for block in range(self.blocks)]
        return np.array(scores), weights

    def _score(self, rows: PredictedSet, chosen: Array) -> float:
        try:
            return self.scorer.score(self.metric, *rows.take(chosen)) if chosen.any() else np.nan
        except UserError:  # it is undefined on these rows
            return np.nan


def _can_be_cut(scorer: Scorer, metric: str, rows: PredictedSet) -> bool:
    """Probabilities that are too many to hold would have to be predicted again for every block."""
    is_huge = isinstance(rows.predicted, Summary) and rows.predicted.is_huge
    return len(rows.targets) > 0 and not (is_huge and scorer.metrics[metric].needs != "summary")


def _blocks(groups: Array, count: int) -> Array:
    distinct, numbers = np.unique(groups, return_inverse=True)
    return jackknife.dealt(len(distinct), count)[numbers]


def _groups(rows: ReplicateRows) -> dict[str, Array]:
    found = {name: _records(own) for name, own in rows.splits.items() if name != "train"}
    return found if rows.unseen is None else found | {UNSEEN: found["test"][rows.unseen]}


def _records(rows: Rows) -> Array:
    """A number for each row, which those that belong together share, and which does not depend on their order."""
    if rows.blocks is not None:
        return rows.blocks
    inputs = row_keys(rows)
    if len(np.unique(inputs)) >= _FEWEST_RECORDS:
        return inputs
    return row_keys(rows, targets=True).argsort(kind="stable").argsort()
