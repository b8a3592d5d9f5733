"""Read scores out of any MLflow experiment."""

from pathlib import Path

import pandas as pd
from mlflow import MlflowClient

from nofluke.errors import UserError, unknown
from nofluke.tracking.schema import safe_to_read
from nofluke.tracking.store import STORE, reach, reporting_failure, tracking_uri, user_uri
from nofluke.tracking.sync import all_runs


def experiment_scores(name: str, metric: str, group_by: str, seed: str) -> pd.DataFrame:
    """A long table with a row for each run."""
    if not user_uri() and not Path(STORE, "mlflow.db").is_file():
        raise UserError("set MLFLOW_TRACKING_URI to the store that holds the experiment")
    with reporting_failure("read"), safe_to_read(tracking_uri()) as uri:
        client: MlflowClient = reach(uri)
        experiment = client.get_experiment_by_name(name)
        names = [] if experiment else [each.name for each in client.search_experiments()]
        runs = list(all_runs(client, experiment.experiment_id))[::-1] if experiment else []
    if not experiment:
        raise unknown("experiment", name, names)
    for kind, key, field in (("param", group_by, "params"), ("metric", metric, "metrics")):
        keys = [getattr(run.data, field) for run in runs]
        if not any(key in each for each in keys):
            raise unknown(kind, key, sorted({other for each in keys for other in each}))
        if lacking := [run.info.run_name for run, each in zip(runs, keys, strict=True) if key not in each]:
            raise UserError(f"these runs have no {kind} {key}, so log it or delete them: {', '.join(lacking)}")
    table = pd.DataFrame(
        {
            "variant": run.data.params[group_by],
            "seed": run.data.params.get(seed),
            metric: run.data.metrics[metric],
        }
        for run in runs
    )
    return table.drop(columns="seed") if table["seed"].isna().all() else table
