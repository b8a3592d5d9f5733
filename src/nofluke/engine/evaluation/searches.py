"""Which of a variant's trials stands for each reported replicate, and what its search found."""

from collections.abc import Mapping

import numpy as np

from nofluke.config.objects import labelled
from nofluke.data.rows import Array
from nofluke.engine.plan.specs import FIRST_RACED
from nofluke.engine.racing import raced_scores, scale_of
from nofluke.engine.runs import Run
from nofluke.stats import tuning
from nofluke.stats.intervals import Scale
from nofluke.stats.racing import rungs
from nofluke.stats.results import Tuning
from nofluke.stats.sampling import Dependence


class Point:
    """A variant, or one combination of a sweep's settings, with the trials of any search that was made there."""

    def __init__(self, run: Run, point: int, scores: Mapping[int, tuning.Scores], scale: Scale) -> None:
        """`scores` are those of the run's reported trials, and `scale` is the tuning metric's."""
        self._run, self._spec, self._scale = run, run.about.spec, scale
        self._trials = self._spec.points[point]
        self._validation = [np.array(scores[trial].validation) for trial in self._trials if trial in scores]
        self._is_raced = bool(self._spec.race) and len(self._trials) > 1
        self.setting = labelled(self._spec.trials[self._trials[0]].swept)
        self.choices: Array  # each replicate's trial
        if self._is_raced or len(self._trials) == 1:
            self.choices = np.full(self._spec.replicates, min(set(self._trials) & set(run.reported)))
        else:
            self.choices = self._trials[0] + tuning.choose_for_each(np.array(self._validation), scale)

    def search(self, dependence: Dependence) -> Tuning | None:
        spec, trials = self._spec, [self._spec.trials[trial] for trial in self._trials]
        if not trials[0].tuned or (spec.race and not self._is_raced):
            return None
        scores, scale = self._validation, self._scale
        if spec.race and self._is_raced:
            scores = raced_scores(spec, self._run, {trial: self._times_raced(trial) for trial in self._trials})
            scale = scale_of(spec.race, scores)
        settings = [labelled(trial.searched) for trial in trials]
        ranges = {key: searched for key, searched in spec.ranges.items() if key in trials[0].tuned}
        found = tuning.describe(settings, scores, self.choices - self._trials[0], ranges, scale, dependence)
        return found.model_copy(update={"is_raced": self._is_raced})

    def _times_raced(self, trial: int) -> int:
        assert self._spec.race
        counts = [rung.replicates for rung in rungs(len(self._trials), self._spec.race.replicates)]
        return max(count for count in counts if self._run.has(trial, FIRST_RACED + count - 1))
