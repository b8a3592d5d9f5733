"""A study's results as rows: those of its CSV files, and of the DataFrames in Python."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from nofluke.stats.results import VERDICT_COLUMNS, Results, rounded

ALL_TASKS = "(all)"
Row = dict[str, Any]


class Records(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]


def scores(results: Results) -> Records:
    def rows(own: Results) -> list[Row]:
        return [
            {"variant": name, "replicate": replicate}
            | {column: float(each[replicate]) for column, each in table.items()}
            for name, table in own.scores.items()
            for replicate in range(own.study.replicates_of(name))
        ]

    metrics = [column for own in results.tasks.values() or [results] for column in own.study.scales]
    return _records(results, ["variant", "replicate", *metrics], rows)


def verdicts(results: Results) -> Records:
    def rows(own: Results) -> list[Row]:
        return [comparison.model_dump(include=set(VERDICT_COLUMNS)) for comparison in own.study.decisive]

    return _records(results, list(VERDICT_COLUMNS), rows, across_tasks=True)


def curves(results: Results) -> Records:
    """A row for each step at which anything was recorded."""

    def rows(own: Results) -> list[Row]:
        found: list[Row] = []
        for variant, named in own.curves.items():
            by_step: dict[int, Row] = defaultdict(dict)
            for name, curve in named.items():
                for step, *point in zip(curve.steps, curve.epochs, curve.median, curve.low, curve.high, strict=True):
                    by_step[step] |= zip(["epoch", *curve_columns(name)], point, strict=True)
            found += [{"variant": variant, "step": step} | by_step[step] for step in sorted(by_step)]
        return found

    return _records(results, ["variant", "epoch", "loss", "low", "high", "step"], rows)


def curve_columns(name: str) -> list[str]:
    return ["loss", "low", "high"] if name == "loss" else [name, f"{name}_low", f"{name}_high"]


def sweeps(results: Results) -> Records:
    def rows(own: Results) -> list[Row]:
        return [
            {"sweep": name, **_spelt(trial.setting | (trial.tuning.best.setting if trial.tuning else {}))}
            | {"replicate": replicate, own.study.metric: score}
            for name, trials in own.study.sweeps.items()
            for trial in trials
            for replicate, score in enumerate(trial.scores)
        ]

    return _records(results, ["sweep"], rows)


def trials(results: Results) -> Records:
    """`score` is on validation rows, and `chosen` counts the reported replicates that the trial stands for."""

    def rows(own: Results) -> list[Row]:
        return [
            {"variant": search.variant, "trial": number, "score": trial.score.mean}
            | trial.score.model_dump(include={"low", "high"})
            | trial.model_dump(include={"paired", "replicates", "diverged", "chosen"})
            | _spelt(search.point | trial.setting)
            for search in own.study.searches
            for number, trial in enumerate(search.tuning.trials)
        ]

    return _records(results, ["variant", "trial", "score", "low", "high", "paired", "replicates", "chosen"], rows)


def _spelt(setting: dict[str, Any]) -> dict[str, Any]:
    """A setting that is turned off must not look like a missing value."""
    return {key: "None" if value is None else value for key, value in setting.items()}


def effects(results: Results) -> Records:
    def rows(own: Results) -> list[Row]:
        return [
            {"sweep": name, "change": " and ".join(f"{key}={new}" for key, (_, new) in effect.changes.items())}
            | {"kind": "main effect" if len(effect.changes) == 1 else "interaction", "metric": own.study.metric}
            | effect.model_dump(include=set(VERDICT_COLUMNS))
            for name, ablation in own.study.ablations.items()
            for effect in ablation.effects
        ]

    return _records(results, ["sweep", "change", "kind", *VERDICT_COLUMNS[2:]], rows)


def _records(
    results: Results, first: list[str], rows_of: Callable[[Results], list[Row]], across_tasks: bool = False
) -> Records:
    """A suite has the rows of each of its tasks, under a first column that names it."""
    if results.tasks:
        parts = {ALL_TASKS: results} | results.tasks if across_tasks else results.tasks
        rows = [{"task": task} | row for task, on_task in parts.items() for row in rows_of(on_task)]
        first = ["task", *first]
    else:
        rows = rows_of(results)
    columns = list(dict.fromkeys([*first, *(key for row in rows for key in row)]))
    return Records(columns, [rounded([row.get(column) for column in columns]) for row in rows])
