"""The metrics of a study whose variants report their own scores."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from nofluke.config.settings import located
from nofluke.data.no_data import NoData
from nofluke.data.task import Metric, Task
from nofluke.errors import UserError
from nofluke.stats.metrics import FOR_CLASSES, FOR_NUMBERS, Goal, MetricSettings, Scorer, check_metric_name

_ON_A_SET = re.compile(r"^(train|val|validation|test)_")


def scorer_for(task: Task, settings: dict[str, dict[str, Any]], further_sets: Iterable[str] = ()) -> Scorer:
    return ReportedScorer(settings) if isinstance(task, NoData) else Scorer(task, settings, list(further_sets))


class ReportedScorer(Scorer):
    """Each metric is a name that the variants report. Where that is a score for each test row, it is their mean."""

    def __init__(self, settings: dict[str, dict[str, Any]]) -> None:
        super().__init__(NoData(), {})
        for name, given in settings.items():
            with located(name):
                check_metric_name(name)
                if "steps_until" in given:
                    self.goals[name] = Goal.model_validate(given).steps_until
                else:
                    self.metrics[name] = _declared(name, settings)
        for goal, conditions in self.goals.items():
            for name in conditions:
                with located(f"{goal}.steps_until"):
                    self.metrics[name] = _declared(name, settings)
        self.columns = {name: ("test", name) for name in self.metrics}


def _declared(name: str, settings: dict[str, dict[str, Any]]) -> Metric:
    """`val_accuracy` is `accuracy` on other rows, which the study declares or which is a standard metric."""
    given = MetricSettings.model_validate(settings.get(name, {}))
    if given.function or given.model_extra:
        raise UserError("the variants report this score, so it takes only `higher_is_better`, `scale` and `floor`")
    general, standard = _ON_A_SET.sub("", name), FOR_NUMBERS | FOR_CLASSES
    if given.higher_is_better is not None:
        metric = Metric(np.mean, scale="difference" if given.higher_is_better else "ratio")
    elif general != name and general in settings:
        metric = _declared(general, settings)
    elif general in standard:
        metric = replace(standard[general], bounds=(-np.inf, np.inf))  # it may be in per cent
    else:
        raise UserError(f"say which way is better, as in `metrics: {{{name}: {{higher_is_better: false}}}}`")
    return replace(metric, **given.model_dump(include={"higher_is_better", "scale", "floor"}, exclude_none=True))
