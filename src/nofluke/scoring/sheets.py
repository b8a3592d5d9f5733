"""Score stored predictions and the baselines, replicate by replicate."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from nofluke.config.units import Point
from nofluke.rows import VALIDATION, Array, Seeds, Splits, hold_out
from nofluke.scoring.metrics import Scorer
from nofluke.scoring.results import rounded
from nofluke.storage.datasets import Dataset
from nofluke.storage.runs import Run
from nofluke.tasks.task import Guess

Truth = dict[str, tuple[Array, Array]]  # each set's targets, and which of them are scored


@dataclass
class Sheet:
    """One recipe's scores: for each column, one for each replicate."""

    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    validation: list[float] = field(default_factory=list)  # on the main metric
    diverged: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Marker:
    scorer: Scorer
    main: str  # the column that tuning goes by
    dataset: Dataset
    seed: int

    def mark(self, guesses: dict[str, Guess], runs: dict[str, Run]) -> dict[str, list[Sheet]]:
        """A sheet for each point of each variant, and one for each baseline."""
        sheets = {name: [Sheet() for _ in run.about.unit.points] for name, run in runs.items()}
        sheets |= {name: [Sheet()] for name in guesses}
        for replicate in range(len(self.dataset.about.digests)):
            splits, seeds = self.dataset.splits(replicate), Seeds(self.seed, replicate)
            truth = self._truth(splits)
            for name, guess in guesses.items():
                rng = seeds.rng("guess")
                guessed = {each: guess(splits["train"], rows, rng) for each, rows in splits.items()}
                self._add(sheets[name][0], replicate, guessed, truth)
            for name, run in runs.items():
                for index, (point, sheet) in enumerate(zip(run.about.unit.points, sheets[name], strict=True)):
                    if point.sampling:
                        targets, scored = (run.arrays(index, replicate, kind) for kind in ("targets", "scored"))
                        own = {each: (targets[each], scored[each]) for each in targets}
                    else:
                        own = truth | self._held_out(splits, point, seeds)
                    self._add(sheet, replicate, run.arrays(index, replicate, "predictions"), own)
        for name in runs:
            for sheet in sheets[name]:
                self._stand_in_for_diverged(sheet, sheets["random_guess"][0])
        return sheets

    def _truth(self, splits: Splits) -> Truth:
        classes = bool(self.dataset.problem.classes)
        return {name: (rows.targets, rows.scored(classes)) for name, rows in splits.items()}

    def _held_out(self, splits: Splits, point: Point, seeds: Seeds) -> Truth:
        if not point.hold_out:
            return {}
        train, validation = hold_out(splits["train"], point.hold_out, seeds)
        return self._truth({"train": train if point.final_hold_out else splits["train"], VALIDATION: validation})

    def _add(self, sheet: Sheet, replicate: int, predictions: dict[str, Array], truth: Truth) -> None:
        finite = {name for name, each in predictions.items() if np.isfinite(each[truth[name][1]]).all()}

        def score(rows: str, metric: str) -> float:
            """Infinite where the predictions are not finite, and NaN where the metric is undefined."""
            if rows not in finite:
                return np.inf
            value = self.scorer.score(metric, predictions[rows], *truth[rows])
            return rounded(value) if np.isfinite(value) else abs(value)

        for column, (rows, metric) in self.scorer.columns.items():
            if rows in predictions:
                sheet.scores[column].append(score(rows, metric))
        if VALIDATION in predictions:
            sheet.validation.append(score(VALIDATION, self.scorer.columns[self.main][1]))
        if len(finite) < len(predictions) or any(np.isinf(each[-1]) for each in sheet.scores.values()):
            sheet.diverged.append(replicate)

    def _stand_in_for_diverged(self, sheet: Sheet, guessing: Sheet) -> None:
        """A diverged replicate takes the worse of the random guess's score and its variant's worst."""
        for column, scores in sheet.scores.items():
            worst = min if self.scorer.metric(column).higher_is_better else max
            finite = [each for each in scores if np.isfinite(each)]
            for replicate, guess in enumerate(guessing.scores[column]):
                # A metric that is undefined for the variant alone must not excuse it from the comparison.
                if not np.isfinite(scores[replicate]):
                    scores[replicate] = worst([guess, *finite]) if np.isfinite(guess) else np.nan
