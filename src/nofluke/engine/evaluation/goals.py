"""Score each `steps_until` of a study from its variants' curves."""

from collections.abc import Mapping

import numpy as np

from nofluke.data.rows import VALIDATION
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.runs import Run
from nofluke.errors import UserError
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
                next_point(run.about.spec, run, trial, replicate)
                for run in runs.values()
                for trial in (run.reported if scorer.goals else [])
                for replicate in range(run.about.spec.replicates)
            ),
            default=0,
        )

    def steps(self, goal: str, variant: str, trial: int, on_validation: bool = False) -> list[float]:
        """Count the steps that each replicate took to reach a goal.

        A baseline never gets there, and a variant that records no curves has no such score.
        """
        run = self._runs.get(variant)
        if run is None:
            return [self.horizon] * self._replicates
        curves = [run.arrays(trial, replicate, "curves") for replicate in range(run.about.spec.replicates)]
        if not run.about.spec.trials[trial].training.eval_every and not any(curves):
            return [np.nan] * len(curves)
        conditions = []
        for column, value in self._scorer.goals[goal].items():
            rows, metric = self._scorer.columns[column]
            rows = VALIDATION if on_validation and rows != "train" else rows
            conditions.append((f"{rows}/{metric}", value, self._scales[column]))
        for name, _, _ in conditions:
            if any(curves) and not any(name in recorded for recorded in curves):
                raise UserError(f"{goal} is read from the curve of {name.partition('/')[2]}, and {variant} has none")
        return [min(first_reached(recorded, conditions), self.horizon) for recorded in curves]


def next_point(spec: TrainSpec, run: Run, trial: int, replicate: int) -> int:
    """The step at which its curves would have gone on."""
    if every := spec.trials[trial].training.eval_every:
        return int(run.arrays(trial, replicate, "history")["step"][-1]) + every
    logged = run.arrays(trial, replicate, "curves").get("step")
    return 0 if logged is None else int(logged[-1] + max(1, np.diff(logged, prepend=0)[-1]))
