"""`max_replicates`: evaluate, train more of the variants whose comparisons are open, and evaluate again."""

from collections.abc import Callable

from nofluke.config.params import suite_and_task
from nofluke.console import say
from nofluke.engine.plan.planner import TaskPlan
from nofluke.engine.plan.specs import DataSpec, TrainSpec
from nofluke.report.grammar import listing
from nofluke.stats.results import Results

Extend = Callable[[DataSpec, list[TrainSpec]], None]  # draws those rows, and trains those variants on them


def settle(task: TaskPlan, evaluate: Callable[[], Results], extend: Extend) -> Results:
    """The results of the last look. `evaluate` judges all that has been trained so far."""
    counts = {spec.name: spec.replicates for spec in task.train}
    while True:
        results = evaluate()
        wanted = results.study.next_look
        more = [
            with_replicates(spec, wanted[spec.name])
            for spec in task.train
            if wanted.get(spec.name, 0) > counts[spec.name]
        ]
        if not more:
            return results
        counts |= {spec.name: spec.replicates for spec in more}
        where = f" on {name}" if (name := suite_and_task(task.data.name)[1]) else ""
        say(f"Not settled yet{where}, so adding replicates of {listing([spec.name for spec in more])}", "dim")
        config = task.data.data_config.model_copy(update={"replicates": max(counts.values())})
        extend(task.data.model_copy(update={"data_config": config}), more)


def with_replicates(spec: TrainSpec, replicates: int) -> TrainSpec:
    """A race has replicates of its own, so it chooses the same trial at every look."""
    return spec.model_copy(update={"replicates": replicates})
