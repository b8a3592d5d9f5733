"""Try the user's networks and metrics on a few rows, so that a mistake shows before anything is trained.

Call these in a process that is then thrown away. Users' own training code may write files, so it is never tried.
"""

import io
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from nofluke.data.no_data import NO_DATA
from nofluke.data.rows import Splits
from nofluke.engine.evaluation.scoring import Evaluator
from nofluke.engine.in_memory import InMemoryDataset, InMemoryRun
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.planner import TaskPlan
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.workers.local import train_items
from nofluke.engine.workers.shared_files import new_ledger
from nofluke.errors import UserError
from nofluke.stats.baselines import baselines
from nofluke.stats.reported import scorer_for

_ROWS, _STEPS = 64, 2


def has_users_metrics(task: TaskPlan) -> bool:
    return task.evaluate.task != NO_DATA and any("function" in metric for metric in task.evaluate.metrics.values())


def worth_trying(task: TaskPlan, untrained: Sequence[TrainSpec]) -> list[TrainSpec]:
    """The variants that nofluke trains with code of the user's."""

    def has_users_code(spec: TrainSpec) -> bool:
        return spec.learner == "user_network" or bool(
            spec.trials[0].training.imports() or spec.trials[0].prepare.features
        )

    trainable = [spec for spec in untrained if not spec.trains_itself]
    for_metrics = trainable[:1] if has_users_metrics(task) else []  # one of which may ask for a model
    return list(filter(has_users_code, trainable)) or for_metrics


def suspects(task: TaskPlan, variants: Sequence[TrainSpec]) -> list[TrainSpec | None]:
    """List the variants that fail on a few rows, with None for the metrics. Too few rows may be the only cause."""
    if not variants and not has_users_metrics(task):
        return []
    try:
        data = _FewRows(task.data, only_first=True)
    except UserError:  # which is raised again when the rows are drawn, before any training
        return []
    failed: list[TrainSpec | None] = []
    for spec in [None, *variants] if has_users_metrics(task) else variants:
        try:
            _train_and_score(task, data, spec and _shortened(spec))
        except UserError:
            failed.append(spec)
    return failed


def confirm(task: TaskPlan, spec: TrainSpec | None) -> None:
    """Raise what a suspect's first replicate raises, with all its rows and steps."""
    _train_and_score(task, InMemoryDataset(task.data, only_first=True), spec)


class _FewRows(InMemoryDataset):
    def splits(self, replicate: int) -> Splits:
        return {name: rows.take(slice(0, None, 1 + len(rows) // _ROWS)) for name, rows in super().splits(0).items()}


def _shortened(spec: TrainSpec) -> TrainSpec:
    trial = spec.trials[0]
    budget = {"steps": _STEPS, "compile": False, "eval_every": trial.training.eval_every and 1}
    return spec.model_copy(
        update={"trials": [trial.model_copy(update={"training": trial.training.model_copy(update=budget)})]}
    )


def _train_and_score(task: TaskPlan, data: InMemoryDataset, spec: TrainSpec | None) -> None:
    """Train one replicate of a variant's first trial, and score it. Without a variant, score the baselines."""
    evaluation = task.evaluate
    built = build_task(evaluation.data_config)
    scorer = scorer_for(built, evaluation.metrics)
    scorer.set_positive_class(data.metadata.positive)
    evaluator = Evaluator(scorer, evaluation.tune_metric, data, scores_unseen=False)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), new_ledger() as ledger:
        if not spec:
            evaluator.evaluate(baselines(built, data.metadata, None), {})
            return
        run = InMemoryRun(
            spec.model_copy(update={"trials": spec.trials[:1], "replicates": 1, "race": None}), data, None
        )
        run.store(0, train_items([run.item(0, [0], ledger)], lambda done: None))
        if has_users_metrics(task):
            evaluator.evaluate({}, {spec.name: run})
