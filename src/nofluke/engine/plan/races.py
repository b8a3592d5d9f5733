"""Settle what a search's race goes by."""

from collections.abc import Callable
from typing import Any

from nofluke.config.params import Study
from nofluke.config.training import DataConfig
from nofluke.data.no_data import NoData
from nofluke.data.rows import VALIDATION
from nofluke.data.task import Task
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.specs import RaceSpec, Scoring, Trial
from nofluke.stats.reported import scorer_for


def race_of(trials: list[Trial], study: Study, task: Task, data_config: Callable[[], DataConfig]) -> RaceSpec | None:
    """Where splits overlap there is no race, since no rows are left that could choose for all the replicates."""
    firsts = {trial.point: trial for trial in trials}.values()
    if len(firsts) == len(trials):
        return None
    tasks = [build_task(trial.data_config) if trial.data_config else task for trial in firsts]
    if any(own.metadata().overlapping for own in tasks):
        return None
    scorer, is_reported = scorer_for(task, study.metrics), isinstance(task, NoData)
    column = study.compare.tune_metric or study.compare.metric or next(iter(scorer.columns))
    if column not in scorer.test_columns():  # which the planner refuses
        return None
    if column in scorer.goals:
        goal = []
        for condition, value in scorer.goals[column].items():
            rows, name = scorer.columns[condition]
            rows = rows if is_reported or rows == "train" else VALIDATION
            goal.append((f"{rows}/{name}", value, scorer.metric(condition).higher_is_better))
        scoring = None if is_reported else Scoring(data_config=data_config(), metrics={})
        steps: dict[str, Any] = {"higher_is_better": False, "ratio": True, "floor": 1e-12}
        return RaceSpec(metric=column, **steps, goal=goal, scoring=scoring, replicates=study.replicates)
    name, metric = scorer.columns[column][1], scorer.metric(column)
    definition = {key: metric for key, metric in study.metrics.items() if key == name}
    return RaceSpec(
        metric=name,
        higher_is_better=metric.higher_is_better,
        ratio=metric.scale == "ratio",
        floor=metric.floor,
        goal=None,
        scoring=None if is_reported else Scoring(data_config=data_config(), metrics=definition),
        replicates=study.replicates,
    )
