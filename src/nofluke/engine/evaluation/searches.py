"""Which of a variant's trials stands for each reported replicate, and what its search found."""

from collections.abc import Mapping

import numpy as np

from nofluke.config.objects import labelled
from nofluke.data.rows import Array
from nofluke.engine.runs import Run
from nofluke.stats import tuning
from nofluke.stats.intervals import Scale
from nofluke.stats.racing import ranking
from nofluke.stats.results import Tuning
from nofluke.stats.sampling import Dependence


class Point:
    """A variant, or one combination of a sweep's settings, with the trials of any search that was made there."""

    def __init__(
        self, run: Run, point: int, scores: Mapping[int, tuning.Scores], scale: Scale, overlapping: bool
    ) -> None:
        """`scores` are those of the run's reported trials, and `scale` is the tuning metric's."""
        self._run, self._spec, self._scale = run, run.about.spec, scale
        self._trials = self._spec.points[point]
        self._validation = [np.array(scores[trial].validation) for trial in self._trials if trial in scores]
        self._is_raced = bool(self._spec.race) and len(self._trials) > 1
        self.setting = labelled(self._spec.trials[self._trials[0]].swept)
        self.choices: Array  # each replicate's trial
        if self._is_raced or len(self._trials) == 1:
            self.choices = np.full(self._spec.replicates, min(set(self._trials) & set(run.reported)))
        elif not overlapping:
            self.choices = np.full(self._spec.replicates, self._trials[ranking(np.array(self._validation), scale)[0]])
        else:
            self.choices = self._trials[0] + tuning.choose_for_each(np.array(self._validation), scale)

    def search(self, dependence: Dependence) -> Tuning | None:
        spec, trials = self._spec, [self._spec.trials[trial] for trial in self._trials]
        if not trials[0].tuned or (spec.race and not self._is_raced):
            return None
        scores, scale = self._validation, self._scale
        settings = [labelled(trial.searched) for trial in trials]
        ranges = {key: searched for key, searched in spec.ranges.items() if key in trials[0].tuned}
        found = tuning.describe(settings, scores, self.choices - self._trials[0], ranges, scale, dependence)
        return found.model_copy(update={"is_raced": self._is_raced})
