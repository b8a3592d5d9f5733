"""Mirror a study: an experiment, with a run for each variant and baseline, keyed by its content."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from nofluke.pipeline.storage.files import REPORTS, RESULTS, digest
from nofluke.pipeline.storage.git import commit_of, git
from nofluke.pipeline.storage.timings import recorded_seconds
from nofluke.report import words
from nofluke.stats.results import Results, rounded
from nofluke.tracking.store import artifact_location, project_root, user_uri

_KEY, _NAME, _REPORT = "nofluke.key", "nofluke.name", "nofluke.report"


def sync(client: MlflowClient, results: Results) -> str:
    """Returns the experiment's id."""
    study = results.study
    experiment = _experiment(client, study.name)
    runs = []
    for run in all_runs(client, experiment):
        # A store that is not the project's own may hold other projects' studies of the same name.
        if _KEY not in run.data.tags or (user_uri() and run.data.tags["project"] != project_root().name):
            continue
        if run.info.status == "FINISHED":
            runs.append(run)
        else:  # left by an interrupted sync
            client.delete_run(run.info.run_id)
    # What a temporary DVC experiment finds does not replace the workspace's results.
    in_workspace = project_root() == Path.cwd().resolve()
    mirror, current = _Mirror(client, experiment, results), set()
    for variant in study.variants:
        run_id = mirror.update(variant, [run for run in runs if run.data.tags["variant"] == variant], in_workspace)
        current.add(run_id)
    for run in runs if in_workspace else []:
        if run.info.run_id not in current and run.data.tags["status"] == "current":
            _tag(client, run, {"status": "superseded", "mlflow.runName": f"old: {run.data.tags[_NAME]}"})
    return experiment


class _Mirror:
    def __init__(self, client: MlflowClient, experiment: str, results: Results) -> None:
        self.client, self.experiment, self.results, self.study = client, experiment, results, results.study
        self.report = REPORTS / self.study.name / "report.html"
        self.report_digest = digest([self.report])
        commit = commit_of("HEAD")
        provenance = {
            "mlflow.source.git.commit": commit,
            "project": project_root().name,
            "mlflow.source.name": "nofluke",
            "git.dirty": commit and str(bool(git("status", "--porcelain", "--untracked-files=no", "."))).lower(),
            "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
        } | {f"version.{name}": version for name, version in self.study.versions.items()}
        self.provenance = {name: value for name, value in provenance.items() if value}

    def update(self, variant: str, earlier: list[Run], in_workspace: bool) -> str:
        """The id of the run that holds the variant's results, which is made if there is none."""
        params = self._params(variant)
        scores = rounded({column: each.tolist() for column, each in self.results.scores[variant].items()})
        key = hashlib.sha256(json.dumps([params, scores], sort_keys=True).encode()).hexdigest()[:16]
        run = next((each for each in earlier if each.data.tags[_KEY] == key), None)
        if run and not in_workspace:
            return run.info.run_id
        if run is None:
            name = _name(variant, params, earlier)
            tags = {_KEY: key, _NAME: name, "variant": variant, **self.provenance}
            run = self.client.create_run(self.experiment, run_name=name, tags=tags)
            self.client.log_batch(
                run.info.run_id, list(self._metrics(variant)), [Param(*each) for each in params.items()]
            )
            self.client.log_table(
                run.info.run_id, {"replicate": list(range(self.study.replicates)), **scores}, "scores.json"
            )
        if run.data.tags.get(_REPORT) != self.report_digest:
            self.client.log_artifact(run.info.run_id, str(self.report))
            self.client.log_artifacts(run.info.run_id, str(RESULTS / self.study.name / "plots"), "plots")
        verdicts = self._verdicts(variant)
        for outdated in [
            tag for tag in run.data.tags if tag.startswith(("verdict.", "claim.")) and tag not in verdicts
        ]:
            self.client.delete_tag(run.info.run_id, outdated)
        status = "current" if in_workspace else "experiment"
        _tag(
            self.client,
            run,
            verdicts | {"status": status, "mlflow.runName": run.data.tags[_NAME], _REPORT: self.report_digest},
        )
        if run.info.status != "FINISHED":
            self.client.set_terminated(run.info.run_id)
        return run.info.run_id

    def _params(self, variant: str) -> dict[str, str]:
        study, own = self.study, self.study.variants[variant]
        data = {f"data.{key}": value for key, value in {"task": study.task, **study.data}.items() if value is not None}
        chosen = {f"chosen.{key}": value for key, value in own.tuning.best.setting.items()} if own.tuning else {}
        params = {
            "model": own.model,
            **own.settings,
            **chosen,
            **data,
            "replicates": study.replicates,
            "seed": study.seed,
        }
        params |= {
            f"metrics.{column}": each for column, each in study.definitions.items() if each and "train_" not in column
        }
        return {re.sub(r"[^\w.-]", "_", key): str(value)[:6000] for key, value in params.items()}

    def _metrics(self, variant: str) -> Iterator[Metric]:
        now, own = int(time.time() * 1000), self.study.variants[variant]
        seconds = recorded_seconds(own.fingerprint)
        values = self.study.flat_metrics(variant) | {"parameters": own.parameters, "train_seconds": seconds}
        yield from (Metric(name, value, now, 0) for name, value in values.items() if value is not None)
        if curve := self.results.curves.get(variant):
            yield from (
                Metric("loss_curve", loss, now, epoch) for epoch, loss in zip(curve.epochs, curve.loss, strict=True)
            )

    def _verdicts(self, variant: str) -> dict[str, str]:
        study = self.study
        return (
            {f"verdict.{each.against}": each.verdict for each in study.decisive if each.variant == variant}
            | {f"claim.{each.name}": each.outcome for each in study.claims if each.claim.variant == variant}
            | {"verdict.scope": words.SCOPES[study.design]}
            | {
                "role": "baseline"
                if study.variants[variant].baseline
                else "reference"
                if variant in study.references
                else "variant"
            }
        )


def _name(variant: str, params: dict[str, str], earlier: list[Run]) -> str:
    """A rerun is named for what changed since the run that it replaces."""
    if not earlier:
        return variant
    was = next((run for run in earlier if run.data.tags["status"] == "current"), earlier[0]).data.params
    changed = {key: params.get(key, "unset") for key in {**was, **params} if params.get(key) != was.get(key)}
    shown = words.setting(dict(list(changed.items())[:3])) + (", ..." if len(changed) > 3 else "")
    return f"{variant} ({shown[:120] or 'code or data changed'})"


def _experiment(client: MlflowClient, name: str) -> str:
    found = client.get_experiment_by_name(name)
    if found is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its GenAI view
        return client.create_experiment(name, artifact_location(name), kind)
    if found.lifecycle_stage == "deleted":  # its name cannot be used again
        client.restore_experiment(found.experiment_id)
    return found.experiment_id


def all_runs(client: MlflowClient, experiment: str) -> Iterator[Run]:
    """The newest first."""
    page = client.search_runs([experiment])
    yield from page
    while page.token:
        page = client.search_runs([experiment], page_token=page.token)
        yield from page


def _tag(client: MlflowClient, run: Run, tags: dict[str, str]) -> None:
    if changed := [RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value]:
        client.log_batch(run.info.run_id, tags=changed)
