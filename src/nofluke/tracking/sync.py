"""Mirror a study: an experiment, with a run for each variant and baseline, keyed by its content."""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from nofluke.report import words
from nofluke.stats.results import Results, rounded
from nofluke.tracking.store import artifact_location, project_root, user_uri
from nofluke.tracking.tags import NAME, set_tags, written_tags

_KEY, _PROJECT, _VARIANT, _PENDING = "nofluke.key", "nofluke.project", "nofluke.variant", "nofluke.pending"


class Origin(NamedTuple):
    project: str | None  # its id
    tags: dict[str, str]  # which a run gets when it is made
    seconds: dict[str, float | None]  # that each variant took to train


class Report(NamedTuple):
    revision: str
    page: Path | None  # unless the one at hand shows other results
    plots: Path


def sync(client: MlflowClient, results: Results, origin: Origin, report: Report) -> str:
    """Returns the experiment's id. No run is ever deleted."""
    study = results.study
    mirror = _Mirror(client, _experiment(client, study.name), results, origin)
    runs = {variant: mirror.run_of(variant) for variant in study.variants}
    link = _report_tags(client, runs[study.references[0]], report)
    # What a temporary DVC experiment finds does not replace the workspace's results.
    in_workspace = project_root() == Path.cwd().resolve()
    for variant, run in runs.items():
        if in_workspace or "status" not in written_tags(run):
            status = "current" if in_workspace else "experiment"
            own = {"status": status, "mlflow.runName": run.data.tags.get(NAME, variant)}
            set_tags(client, run, mirror.verdicts(variant) | link | own)
    current = {run.info.run_id for run in runs.values()}
    for run in mirror.own_runs if in_workspace else []:
        if run.info.run_id not in current and (written := written_tags(run)).get("status") == "current":
            set_tags(
                client, run, written | {"status": "superseded", "mlflow.runName": f"old: {run.data.tags.get(NAME)}"}
            )
    return mirror.experiment


def _report_tags(client: MlflowClient, host: Run, report: Report) -> dict[str, str]:
    """A study's report is stored once, with its reference, and every run links to it."""
    run_id, folder = host.info.run_id, f"reports/{report.revision}"
    page = f"{folder}/report.html"
    if page not in [each.path for each in client.list_artifacts(run_id, folder)]:
        if not report.page:
            return {}
        client.log_artifacts(run_id, str(report.plots), f"{folder}/plots")
        client.log_artifact(run_id, str(report.page), folder)
    link = f"#/experiments/{host.info.experiment_id}/runs/{run_id}/artifacts/{page}"
    return {"report": f"runs:/{run_id}/{page}", "mlflow.note.content": f"[The study's report]({link})"}


class _Mirror:
    def __init__(self, client: MlflowClient, experiment: str, results: Results, origin: Origin) -> None:
        self.client, self.experiment, self.results, self.study = client, experiment, results, results.study
        self.origin = origin
        ours = [run for run in all_runs(client, experiment) if _KEY in run.data.tags]
        # A store that is not the project's own may hold other projects' studies of the same name.
        self.own_runs = [run for run in ours if not user_uri() or run.data.tags.get(_PROJECT, "") == origin.project]
        # Format 1 told projects apart by their folders alone, so such a run is taken over only if it is an exact match.
        self._unclaimed = [
            run for run in ours if _PROJECT not in run.data.tags and run.data.tags.get("project") == project_root().name
        ]

    def run_of(self, variant: str) -> Run:
        """The run that holds the variant's results, which is made if there is none."""
        params = self._params(variant)
        scores = rounded({column: each.tolist() for column, each in self.results.scores[variant].items()})
        key = hashlib.sha256(json.dumps([params, scores], sort_keys=True).encode()).hexdigest()[:16]
        same = [each for each in (*self.own_runs, *self._unclaimed) if each.data.tags[_KEY] == key]
        run = next((each for each in same if _variant_of(each) == variant), None) or self._create(variant, key, params)
        run_id = run.info.run_id
        if self.origin.project and _PROJECT not in run.data.tags:
            self.client.set_tag(run_id, _PROJECT, self.origin.project)
        if _PENDING in run.data.tags or not run.data.params:  # it is new, or a sync was interrupted
            self.client.log_batch(run_id, list(self._metrics(variant)), [Param(*each) for each in params.items()])
            if not self.client.list_artifacts(run_id):
                self.client.log_table(
                    run_id, {"replicate": list(range(self.study.replicates)), **scores}, "scores.json"
                )
            self.client.set_terminated(run_id)
            if _PENDING in run.data.tags:
                self.client.delete_tag(run_id, _PENDING)
        return run

    def _create(self, variant: str, key: str, params: dict[str, str]) -> Run:
        name = _name(variant, params, [each for each in self.own_runs if _variant_of(each) == variant])
        tags = {_KEY: key, NAME: name, _VARIANT: variant, _PROJECT: self.origin.project, _PENDING: "true"}
        tags |= {
            "variant": variant,
            "project": project_root().name,
            "mlflow.source.name": "nofluke",
            **self.origin.tags,
        }
        tags |= {f"version.{library}": version for library, version in self.study.versions.items()}
        return self.client.create_run(
            self.experiment, run_name=name, tags={key: each for key, each in tags.items() if each}
        )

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
        seconds = self.origin.seconds[variant]
        values = self.study.flat_metrics(variant) | {"parameters": own.parameters, "train_seconds": seconds}
        yield from (Metric(name, value, now, 0) for name, value in values.items() if value is not None)
        if curve := self.results.curves.get(variant):
            yield from (
                Metric("loss_curve", loss, now, epoch) for epoch, loss in zip(curve.epochs, curve.loss, strict=True)
            )

    def verdicts(self, variant: str) -> dict[str, str]:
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


def _variant_of(run: Run) -> str | None:
    return run.data.tags.get(_VARIANT) or run.data.tags.get("variant") or run.data.tags.get(NAME, "").partition(" ")[0]


def _name(variant: str, params: dict[str, str], earlier: list[Run]) -> str:
    """A rerun is named for what changed since the run that it replaces."""
    if not earlier:
        return variant
    was = next((run for run in earlier if written_tags(run).get("status") == "current"), earlier[0]).data.params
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
