"""Run a study from Python, with no project."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nofluke.api.result import Result
from nofluke.api.translation import STUDY, as_params
from nofluke.data.seeds import preserving_generators
from nofluke.engine.in_memory import Memory
from nofluke.engine.plan.code import Code, Untracked
from nofluke.engine.plan.planner import StudyPlan, TaskPlan, plan_study
from nofluke.engine.try_out import confirm, has_users_metrics, suspects, worth_trying
from nofluke.engine.workers.local import cores
from nofluke.engine.workers.processes import call_apart
from nofluke.environment import configure_keras
from nofluke.errors import UserError

if TYPE_CHECKING:
    pass


def compare(
    variants: Mapping[str, Any],
    data: Any = None,
    *,
    workers: int | None = None,
    cache: str | Path | None = None,
    **study: Any,
) -> Result:
    """Train each variant over paired replicates on every core, and judge them.

    The scores are those that the same study gives in `params.yaml`, with objects where YAML has import paths.

    Args:
        variants: For each name, a model or a dict of a variant's keys, such as `model`, `options` and `training`.
            A model is a built-in one's name, a class, a function that returns a model, a scikit-learn estimator,
            or a `fit_predict` function. In place of `model`, the dict may have `run`, a function of a seed that
            returns scores, or `command`. The first variant is the reference, unless `compare` names another.
        data: A task's function, `(X, y)`, a DataFrame with `target`, or a dict of a study's `data` keys.
            A study of `run` functions or commands has none.
        workers: The number of processes. By default there is one for each core.
        cache: A folder in which to keep each trained replicate, so that no later call trains it again.
            Without one, no file is written.
        **study: The data's `target`, `time`, `group`, `columns` or `positive`, and any key of a study: `training`,
            `replicates`, `max_replicates`, `seed`, `tune`, `trials`, `metrics`, `compare`, `claims`, `suite`
            or `question`.

    Raises:
        UserError: For bad settings, or an error in the user's code. If some variants had finished, the error's
            `result` compares those. So does that of a `KeyboardInterrupt`.

    Example:
        result = nofluke.compare({"gru": GRU, "line": "linear"}, data={"task": parity, "classes": 2})
        result.best, result.scores, result.model("gru", replicate=0)
    """
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise UserError(f"workers should be a whole number above 0, not {workers!r}")
    if "keras" not in sys.modules:  # a model's function may import it
        configure_keras()
    with preserving_generators():
        params = as_params(variants, study | ({} if data is None else {"data": data}))
        with_torch = "torch" in sys.modules or any(variant.model for variant in params.variants.values())
        untracked = Untracked(with_torch)
        if cache is None:
            return _run(plan_study(STUDY, params, untracked), Memory(), workers or cores())
        from nofluke.api.caching import StudyCache, train_and_note

        kept = StudyCache(Path(cache).expanduser().absolute(), untracked)
        try:
            return _run(plan_study(STUDY, params, kept), Memory(kept.for_variant, train_and_note), workers or cores())
        finally:
            kept.trim()


def _run(plan: StudyPlan, memory: Memory, workers: int) -> Result:
    _try_out(plan)
    try:
        memory.train(plan, workers)
    except (UserError, KeyboardInterrupt) as error:
        vars(error)["result"] = None
        if finished := memory.finished(plan):
            with suppress(UserError, LookupError):  # they may be only baselines or sweeps, or have faults of their own
                vars(error)["result"] = Result(memory.evaluate(plan.only(finished)), memory)
                error.add_note(f"This error's `result` has the variants that finished: {', '.join(sorted(finished))}.")
        raise
    return Result(memory.evaluate(plan), memory)


def _try_out(plan: StudyPlan) -> None:
    """Try the user's networks and metrics in another process. A lone variant shows its own mistakes just as soon."""
    tasks = [
        task for task in plan.tasks if has_users_metrics(task) or (task.train[1:] and worth_trying(task, task.train))
    ]
    if tasks:
        Code.of_all([spec.code for task in tasks for spec in task.train]).import_libraries()
        call_apart(_raise_mistakes, tasks)


def _raise_mistakes(tasks: list[TaskPlan]) -> None:
    for task in tasks:
        for suspect in suspects(task, worth_trying(task, task.train)):
            confirm(task, suspect)
