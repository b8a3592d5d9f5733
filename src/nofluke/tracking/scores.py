"""Read scores out of any MLflow experiment."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlparse

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.utils.file_utils import local_file_uri_to_path

from nofluke.errors import UserError, unknown
from nofluke.stats.score_tables import steps
from nofluke.stats.score_tables.labels import SEED_NAMES
from nofluke.stats.score_tables.steps import Step
from nofluke.stats.score_tables.unfinished import Unfinished, settle
from nofluke.tracking.runs import all_runs
from nofluke.tracking.schema import safe_to_read, sqlite_uri
from nofluke.tracking.store import STORE, reach, reporting_failure, user_uri

_INFINITE = 1e308  # MLflow stores infinity as the largest float


class ScoredRun(NamedTuple):
    name: str
    status: str
    params: dict[str, str]
    scores: pd.Series  # by step, and named for the metric

    def __str__(self) -> str:
        return f"{self.name} ({self.status})"


def runs_of(experiment: str, metric: str, store: Path | None) -> list[ScoredRun]:
    """The oldest first, without those that only hold others."""
    uri = _uri(store)
    with reporting_failure("read", uri=uri), _readable(uri) as readable:
        client = reach(readable)
        found = client.get_experiment_by_name(experiment)
        names = [] if found else [other.name for other in client.search_experiments()]
        runs = list(all_runs(client, found.experiment_id))[::-1] if found else []
        parents = {run.data.tags.get("mlflow.parentRunId") for run in runs}
        scored = [_scored(client, run, metric) for run in runs if run.info.run_id not in parents]
    if not found:
        raise unknown("experiment", experiment, names)
    if all(run.scores.empty for run in scored):
        raise unknown("metric", metric, sorted({key for run in runs for key in run.data.metrics}))
    return scored


def experiment_scores(
    runs: list[ScoredRun], params: list[str], variants: list[str], step: Step | None, unfinished: Unfinished | None
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each run, with its params and its score, and notes on how those were chosen.

    The runs need all of `params`. The first names their variants, which `variants` may limit.
    """
    metric, notes, wanted = str(runs[0].scores.name), [], [name.casefold() for name in variants]
    runs = [run for run in runs if not wanted or run.params.get(params[0], wanted[0]).casefold() in wanted]
    if cut_short := [str(run) for run in runs if run.status != "finished"]:
        notes.append(settle("these runs", cut_short, unfinished))
        runs = [run for run in runs if run.status == "finished" or unfinished == "score"]
    if not runs:
        raise UserError("no run of these variants has finished")
    _refuse(runs, lambda run: run.scores.empty, f"have no metric {metric}, so log it or delete them")
    table = pd.DataFrame([run.params for run in runs], dtype="string")
    for key in [*params, *[name for name in SEED_NAMES if name in table][:1]]:
        if key not in table:
            raise unknown("param", key, sorted(table))
        _refuse(runs, lambda run, key=key: key not in run.params, f"have no param {key}, so log it or delete them")

    if step is not None:
        notes.append(steps.describe(step, [run.scores.index.max() for run in runs]))
    elif several := [run for run in runs if run.scores.nunique() > 1]:
        raise UserError(f"{several[0].name} has {len(several[0].scores)} values of {metric}. {steps.ASK_FOR_STEP}")
    scores = {id(run): steps.score_at(run.scores, "last" if step is None else step, run.name) for run in runs}
    not_finite = f"end on a {metric} that is not finite, so log the worst score for them, or delete them"
    _refuse(runs, lambda run: not abs(scores[id(run)]) < _INFINITE, not_finite)
    return table.assign(**{metric: list(scores.values())}), notes


def _scored(client: MlflowClient, run: Run, metric: str) -> ScoredRun:
    history = client.get_metric_history(run.info.run_id, metric) if metric in run.data.metrics else []
    history = sorted(history, key=lambda point: point.timestamp)
    scores = pd.Series([point.value for point in history], [point.step for point in history], float, metric)
    # Values that are logged with no step all have step 0. Otherwise a step was taken again, and the later one counts.
    scores = scores[~scores.index.duplicated("last")] if any(scores.index) else scores.reset_index(drop=True)
    return ScoredRun(run.info.run_name, run.info.status.lower(), run.data.params, scores.fillna(float("inf")))


def _uri(store: Path | None) -> str:
    if not store and (given := user_uri()):
        return given
    nearby = [path for path in (STORE / "mlflow.db", Path("mlflow.db"), Path("mlruns")) if path.exists()]
    if not (store := store or next(iter(nearby), None)):
        raise UserError("give the store that holds the experiment as FILE, or set MLFLOW_TRACKING_URI to it")
    return store.resolve().as_uri() if store.is_dir() else sqlite_uri(store.resolve())


@contextmanager
def _readable(uri: str) -> Iterator[str]:
    """MLflow writes to a folder that it opens, so it gets a copy without the artifacts."""
    if urlparse(uri).scheme not in ("", "file") and not Path(uri).drive:
        with safe_to_read(uri) as readable:
            yield readable
        return
    folder = Path(local_file_uri_to_path(uri))
    if not any(folder.glob("*/meta.yaml")):
        raise UserError("it holds no experiment, as an mlruns folder does")

    def artifacts(parent: str, names: list[str]) -> list[str]:
        return ["artifacts"] if "meta.yaml" in names else []

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    with TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "mlruns"), ignore=artifacts)
        for run in copy.glob("*/*/metrics"):  # MLflow takes a run with no such folder for a broken one
            run.with_name("artifacts").mkdir(exist_ok=True)
        yield copy.as_uri()


def _refuse(runs: list[ScoredRun], is_faulty: Callable[..., bool], problem: str) -> None:
    if faulty := [str(run) for run in runs if is_faulty(run)]:
        raise UserError(f"these runs {problem}: {', '.join(faulty)}")
