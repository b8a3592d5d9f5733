"""Collect the scores that `run` and `command` variants reported."""

from collections.abc import Mapping

import numpy as np

from nofluke.engine.plan.specs import EvaluateSpec
from nofluke.engine.runs import Run
from nofluke.models.programs.program import require_scores
from nofluke.stats.metrics import Scorer, is_reserved
from nofluke.stats.results import rounded
from nofluke.stats.tuning import Scores


def reported_scores(spec: EvaluateSpec, scorer: Scorer, runs: Mapping[str, Run]) -> dict[str, dict[int, Scores]]:
    """Collect the scores of each reported trial.

    A score that is not finite is infinite here, and one that is not given is NaN.
    """
    reported = {
        name: {
            trial: [run.arrays(trial, k, "scores") for k in range(run.about.spec.replicates)] for trial in run.reported
        }
        for name, run in runs.items()
    }
    given = {
        column for trials in reported.values() for trial in trials.values() for scores in trial for column in scores
    }
    undeclared = sorted(name for name in given - {*scorer.columns, *scorer.goals} if not is_reserved(name))
    only_logged = {name for conditions in scorer.goals.values() for name in conditions} - given - {spec.metric}
    columns = [column for column in scorer.columns if column not in only_logged]

    found: dict[str, dict[int, Scores]] = {}
    for name, trials in reported.items():
        # Other scores may be some variants' alone, but one that none gives is a mistake.
        needed = {spec.metric, *(set(columns) - given)} - scorer.goals.keys()
        found[name] = {index: Scores() for index in trials}
        for index, trial in trials.items():
            own, is_tuned = (
                found[name][index],
                runs[name].about.spec.trials[index].tuned and spec.tune_metric in columns,
            )
            for replicate, scores in enumerate(trial):
                require_scores(name, scores, needed | ({spec.tune_metric} if is_tuned else set()))
                for column in [*columns, *undeclared]:
                    own.scores[column].append(_finite(scores[column].mean()) if column in scores else np.nan)
                if is_tuned:
                    own.validation.append(own.scores[spec.tune_metric][-1])
                if any(np.isinf(own.scores[column][-1]) for column in columns):
                    own.diverged.append(replicate)
    return found


def _finite(score: float) -> float:
    return rounded(float(score)) if np.isfinite(score) else np.inf
