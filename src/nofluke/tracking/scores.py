"""Read scores out of any MLflow experiment."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
from mlflow.entities import Run

from nofluke.errors import UserError, unknown
from nofluke.stats.score_tables import SEED_NAMES
from nofluke.tracking.runs import all_runs
from nofluke.tracking.schema import safe_to_read
from nofluke.tracking.store import STORE, reach, reporting_failure, tracking_uri, user_uri

_INFINITE = 1e308  # MLflow stores infinity as the largest float


def experiment_scores(name: str, metric: str, needed_params: Iterable[str]) -> pd.DataFrame:
    """A long table with a row for each run, and a column for the metric and for each param."""
    runs = _runs_of(name)
    parents = {run.data.tags.get("mlflow.parentRunId") for run in runs}
    runs = [run for run in runs if run.info.run_id not in parents]
    _refuse(runs, lambda run: run.info.status != "FINISHED", "have not finished, so finish or delete them")
    table = pd.DataFrame([run.data.params for run in runs], dtype="string")
    metrics = sorted({key for run in runs for key in run.data.metrics})
    if metric not in metrics:
        raise unknown("metric", metric, metrics)
    _refuse(runs, lambda run: metric not in run.data.metrics, f"have no metric {metric}, so log it or delete them")
    not_finite = f"end on a {metric} that is not finite, so log the worst score for them, or delete them"
    _refuse(runs, lambda run: not abs(run.data.metrics[metric]) < _INFINITE, not_finite)
    for key in [*needed_params, *[each for each in SEED_NAMES if each in table][:1]]:
        if key not in table:
            raise unknown("param", key, sorted(table))
        _refuse(runs, lambda run, key=key: key not in run.data.params, f"have no param {key}, so log it or delete them")
    return table.assign(**{metric: [run.data.metrics[metric] for run in runs]})


def _runs_of(name: str) -> list[Run]:
    if not user_uri() and not Path(STORE, "mlflow.db").is_file():
        raise UserError("set MLFLOW_TRACKING_URI to the store that holds the experiment")
    with reporting_failure("read"), safe_to_read(tracking_uri()) as uri:
        client = reach(uri)
        if experiment := client.get_experiment_by_name(name):
            return list(all_runs(client, experiment.experiment_id))[::-1]
        names = [each.name for each in client.search_experiments()]
    raise unknown("experiment", name, names)


def _refuse(runs: list[Run], is_faulty: Callable[..., bool], problem: str) -> None:
    if faulty := [f"{run.info.run_name} ({run.info.status.lower()})" for run in runs if is_faulty(run)]:
        raise UserError(f"these runs {problem}: {', '.join(faulty)}")
