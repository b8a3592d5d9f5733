"""Keep a run's visible tags current, without undoing what people have changed by hand."""

import json
import re

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

NAME = "nofluke.name"  # the name that a run was made with
HIDDEN = "mlflow.nofluke"  # MLflow's pages do not show tags that start so
_WRITTEN = f"{HIDDEN}.written"  # the visible tags as we last wanted them
_OUTCOMES = "better|worse|equivalent|inconclusive|no_verdict|holds|refuted"


def written_tags(run: Run) -> dict[str, str]:
    tags = run.data.tags
    if _WRITTEN in tags:
        return json.loads(tags[_WRITTEN])
    # Format 1 kept no such list, so a tag is ours if it holds a value that we could have given it.
    ours = {
        "mlflow.runName": f"(old: )?{re.escape(tags.get(NAME, ''))}",
        "status": "current|superseded|experiment",
        "role": "baseline|reference|variant",
        "verdict.scope": ".*",
    }
    ours |= {key: _OUTCOMES for key in tags if key.startswith(("verdict.", "claim.")) and key not in ours}
    return {key: tags[key] for key, values in ours.items() if key in tags and re.fullmatch(values, tags[key])}


def set_tags(client: MlflowClient, run: Run, wanted: dict[str, str]) -> None:
    """Only a tag that is still as we left it is changed or deleted."""
    now, written = run.data.tags, written_tags(run)
    untouched = [key for key in {**written, **wanted} if now.get(key) == written.get(key)]
    for key in (key for key in untouched if key not in wanted):
        client.delete_tag(run.info.run_id, key)
    changes = {key: wanted[key] for key in untouched if key in wanted} | {_WRITTEN: json.dumps(wanted, sort_keys=True)}
    if changed := [RunTag(key, value) for key, value in changes.items() if now.get(key) != value]:
        client.log_batch(run.info.run_id, tags=changed)
