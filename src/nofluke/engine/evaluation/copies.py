"""Refuse a variant whose own code has made its replicates copies of one run."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nofluke.engine.plan.catalog import build_learner
from nofluke.engine.runs import Run
from nofluke.models.fixed_seeds.source_lines import USE_OWN_SEED, Seeding, copies_error
from nofluke.models.programs.program import Program
from nofluke.models.user_defined import UserDefined


class _Trial(NamedTuple):
    run: Run
    number: int

    def is_alike(self, kind: str, name: str = "") -> bool | None:
        """Whether all replicates have the same arrays of that kind, or the one of that name. None if they have none."""
        first, *others = (self.run.arrays(self.number, k, kind) for k in range(self.run.about.spec.replicates))
        names = [name] if name in first else list(first)
        if not names or not others:
            return None
        return all(np.array_equal(first[key], other.get(key, []), equal_nan=True) for other in others for key in names)

    def has_one_outcome(self, metric: str) -> bool:
        """Other scores do not count, since one such as the seconds that it took always differs."""
        differs = False in (self.is_alike("start"), self.is_alike("curves"))
        return not differs and bool(self.is_alike("scores", metric))

    def seeding(self) -> Seeding:
        spec = self.run.about.spec
        learner = build_learner(spec.learner, spec.trials[self.number].options)
        assert isinstance(learner, Program | UserDefined)
        return learner.seeding(list(spec.code.project))


def refuse_copies(runs: Mapping[str, Run], metric: str) -> None:
    trials = [_Trial(run, number) for run in runs.values() for number in run.reported]
    for trial in (trial for trial in trials if not trial.run.about.spec.same_start):
        subject = f"every replicate of {trial.run.about.spec.label}"
        if trial.is_alike("start"):
            raise copies_error(f"{subject} starts from the same weights", trial.seeding().fixed, USE_OWN_SEED)
        if trial.has_one_outcome(metric) and (suspects := trial.seeding().suspects):
            # A line that leaves another variant's replicates different only picks the data.
            varied = [other for other in trials if not other.has_one_outcome(metric)]
            harmless = {line for other in varied for line in other.seeding().fixed if not line.seeds_a_model}
            if lines := [line for line in suspects if line not in harmless]:
                raise copies_error(f"{subject} gave the same {metric}", lines, USE_OWN_SEED)
