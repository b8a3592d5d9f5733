"""`settle@<study>`: with `max_replicates`, add replicates until the verdicts are settled."""

from functools import partial

from nofluke.engine.looks import settle
from nofluke.engine.plan.planner import TaskPlan
from nofluke.engine.plan.specs import DataSpec, TrainSpec
from nofluke.project.isolation import apart
from nofluke.project.plan import SettleStage
from nofluke.project.stages.data import generate
from nofluke.project.stages.evaluate import evaluate_apart
from nofluke.project.stages.train import train_and_store
from nofluke.project.staleness import require_unchanged
from nofluke.project.storage.looks import later_rows_folder, looks_folder
from nofluke.project.storage.ownership import remove_own
from nofluke.project.storage.timings import record_seconds
from nofluke.stats.results import training_id


def run(stage: SettleStage) -> None:
    """It starts from the first look every time, so that what it adds does not depend on any earlier run."""
    require_unchanged(stage.code)
    remove_own(looks_folder(stage.name))
    for task in stage.tasks:
        settle(task, partial(evaluate_apart, task.evaluate), partial(_extend, task))
    looks_folder(stage.name).mkdir(parents=True, exist_ok=True)
    require_unchanged(stage.code)


def _extend(task: TaskPlan, data: DataSpec, specs: list[TrainSpec]) -> None:
    apart(data.code, generate, data, later_rows_folder(data.name))
    for variant in train_and_store([specs], is_later_look=True):
        fingerprint = task.evaluate.variants[variant.spec.name].fingerprint
        record_seconds(training_id(fingerprint, variant.spec.replicates), variant.seconds())
