"""Score each `steps_until` of a study from its variants' curves."""

from collections.abc import Mapping

import numpy as np

from nofluke.data.rows import VALIDATION
from nofluke.pipeline.storage.runs import Run
from nofluke.stats.curves import first_reached
from nofluke.stats.intervals import Scale
from nofluke.stats.metrics import Scorer

STEPS = Scale(higher_is_better=False, ratio=True, floor=1)


class Goals:
    def __init__(self, scorer: Scorer, scales: dict[str, Scale], runs: Mapping[str, Run], replicates: int) -> None:
        self._scorer, self._scales, self._runs, self._replicates = scorer, scales, runs, replicates
        # The first point after the longest training, so that stopping soon is no way to look quick.
        self.horizon = max(
            (
                int(run.arrays(index, replicate, "history")["step"][-1]) + trial.training.eval_every
                for run in runs.values()
                for index, trial in enumerate(run.about.spec.trials)
                for replicate in range(replicates)
                if scorer.goals and trial.training.eval_every
            ),
            default=0,
        )

    def steps(self, goal: str, variant: str, trial: int, on_validation: bool = False) -> list[float]:
        """For each replicate. A baseline never gets there, and a variant that records no curves has no such score."""
        run = self._runs.get(variant)
        if run is None:
            return [self.horizon] * self._replicates
        if not run.about.spec.trials[trial].training.eval_every:
            return [np.nan] * self._replicates
        conditions = []
        for column, value in self._scorer.goals[goal].items():
            rows, metric = self._scorer.columns[column]
            rows = VALIDATION if on_validation and rows != "train" else rows
            conditions.append((f"{rows}/{metric}", value, self._scales[column]))
        curves = (run.arrays(trial, replicate, "curves") for replicate in range(self._replicates))
        return [min(first_reached(each, conditions), self.horizon) for each in curves]
