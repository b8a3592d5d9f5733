"""Each replicate's own curves, which the results hold only as percentiles."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from nofluke.data.no_data import NO_DATA
from nofluke.data.rows import Array
from nofluke.engine.runs import Run
from nofluke.stats.curves import curve_name
from nofluke.stats.results import StudyResult

if TYPE_CHECKING:
    from pandas import DataFrame


def replicate_curves(study: StudyResult, runs_of: Callable[[StudyResult], Mapping[str, Run]]) -> DataFrame:
    """A row for each step at which a replicate recorded anything. A suite's have a first column for the task."""
    import pandas as pd

    frames = []
    for task, on_task in (study.tasks or {"": study}).items():
        for variant, replicate, recorded in _recordings(on_task, runs_of(on_task)):
            labels = {"task": task} if task else {}
            frames.append(pd.DataFrame(labels | {"variant": variant, "replicate": replicate} | recorded))
    first = ["task"] * bool(study.tasks) + ["variant", "replicate", "step"]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=first)


def _recordings(study: StudyResult, runs: Mapping[str, Run]) -> Iterator[tuple[str, int, dict[str, Array]]]:
    for name, variant in study.variants.items():
        run = runs.get(study.run_name(name))
        for replicate in range(study.replicates_of(name) if run else 0):
            assert run
            history, scores = (run.arrays(variant.trial(replicate), replicate, kind) for kind in ("history", "curves"))
            if history and "step" not in history:  # early runs stored one loss for each epoch, and no steps
                history = history | dict.fromkeys(["step", "epoch"], np.arange(1, len(history["loss"]) + 1))
            scores = {_column(key, is_logged=study.task == NO_DATA): scores[key] for key in sorted(scores)}
            if records := [record for record in (history, scores) if record]:
                yield name, replicate, _on_shared_steps(records)


def _column(key: str, is_logged: bool) -> str:
    """As in `curves.csv`, for a stored `<set>/<metric>`."""
    rows, _, metric = key.rpartition("/")
    if not rows or (is_logged and metric == "loss"):
        return metric
    if rows == "test":
        return "test_replicate" if metric == "replicate" else curve_name(metric)
    return f"{rows}_{metric}"


def _on_shared_steps(records: list[dict[str, Array]]) -> dict[str, Array]:
    steps = np.unique(np.concatenate([record["step"] for record in records]))
    columns = {"step": steps}
    for record in records:
        for name in (name for name in record if name != "step"):
            columns[name] = np.full(len(steps), np.nan)
            columns[name][np.searchsorted(steps, record["step"])] = record[name]
    return columns
