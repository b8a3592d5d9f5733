"""Mirror a study: an experiment, with runs that are keyed by their contents."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from nofluke.stats.results import Results, StudyResult
from nofluke.tracking.contents import BEST, SCORE, VERDICT, Contents, contents_of
from nofluke.tracking.reports import Report, retire_reports, store_report
from nofluke.tracking.runs import all_runs, names_of, new_name
from nofluke.tracking.server import VIEW
from nofluke.tracking.store import artifact_location, project_root, user_uri
from nofluke.tracking.tags import HIDDEN, NAME, set_tags, written_tags

_KEY, _PROJECT, _VARIANT, _PENDING = "nofluke.key", f"{HIDDEN}.project", f"{HIDDEN}.variant", f"{HIDDEN}.pending"
_AGAINST = f"{HIDDEN}.against"  # the id of the run that a verdict was measured against
_LETTER = 7  # pixels, in the table of runs


class Origin(NamedTuple):
    project: str | None  # its id
    tags: dict[str, str]  # which a run gets when it is made
    seconds: Callable[[str], float | None]  # that a training took, by its fingerprint


def create_runs(client: MlflowClient, results: Results, origin: Origin) -> None:
    """The part of `sync` that needs no report, and so can be done while that is drawn."""
    mirror = _Mirror(client, _experiment(client, results.study.name).experiment_id, results.study, origin)
    for entry in contents_of(results, origin.seconds):
        mirror.run_of(entry)


def sync(client: MlflowClient, results: Results, origin: Origin, report: Report) -> str:
    """Returns the experiment's id. No run is ever deleted."""
    study, wanted = results.study, list(contents_of(results, origin.seconds))
    experiment = _experiment(client, study.name)
    mirror = _Mirror(client, experiment.experiment_id, study, origin)
    runs = {each.name: mirror.run_of(each) for each in wanted}
    _keep_up_view(client, experiment, study, [_name(run) for run in (*mirror.own_runs, *runs.values())])
    link = store_report(client, runs[study.references[0]], report, mirror.own_runs)
    # What a temporary DVC experiment finds does not replace the workspace's results.
    in_workspace = project_root() == Path.cwd().resolve()
    for contents, run in zip(wanted, runs.values(), strict=True):
        if in_workspace or "status" not in written_tags(run):
            status = "current" if in_workspace else "experiment"
            own = {"status": status, "mlflow.runName": run.data.tags.get(NAME, contents.name)}
            set_tags(client, run, contents.tags | _against(contents, runs) | link | own)
    if in_workspace:
        current = {run.info.run_id for run in runs.values()}
        old = [run for run in mirror.own_runs if run.info.run_id not in current]
        names = {run.info.run_id: _name(run) for run in runs.values()}
        names |= {run.info.run_id: f"old: {_name(run)}" for run in old}
        old_runs = [_superseded(client, run, names) for run in old]
        if link:
            retire_reports(client, runs[study.references[0]], report, old_runs)
    return experiment.experiment_id


def _name(run: Run) -> str:
    return str(run.data.tags.get(NAME, run.info.run_name))


def _against(contents: Contents, runs: dict[str, Run]) -> dict[str, str]:
    """A verdict names the very run that it was measured against, since a variant may have had several."""
    if not contents.against:
        return {}
    rival = runs[contents.against]
    return {VERDICT: _naming(contents.tags[VERDICT], _name(rival)), _AGAINST: rival.info.run_id}


def _naming(verdict: str, rival: str) -> str:
    return f"{verdict.partition(' against ')[0]} against {rival}"


def _superseded(client: MlflowClient, run: Run, names: dict[str, str]) -> Run:
    """`names` has what each run is called now, by its id."""
    written = written_tags(run)
    wanted = dict(written)
    if written.get("status") == "current":
        wanted.pop(BEST, None)
        wanted |= {"status": "superseded", "mlflow.runName": names[run.info.run_id]}
    if written.get(_AGAINST) in names:
        wanted[VERDICT] = _naming(written[VERDICT], names[written[_AGAINST]])
    if wanted == written:
        return run
    set_tags(client, run, wanted)
    return client.get_run(run.info.run_id)


class _Mirror:
    def __init__(self, client: MlflowClient, experiment: str, study: StudyResult, origin: Origin) -> None:
        self.client, self.experiment, self.study, self.origin = client, experiment, study, origin
        every = list(all_runs(client, experiment))
        self._names, ours = names_of(every), [run for run in every if _KEY in run.data.tags]
        # A store that is not the project's own may hold other projects' studies of the same name.
        self.own_runs = [run for run in ours if not user_uri() or run.data.tags.get(_PROJECT, "") == origin.project]
        # Format 1 told projects apart by their folders alone, so such a run is taken over only if it is an exact match.
        self._unclaimed = [
            run for run in ours if _PROJECT not in run.data.tags and run.data.tags.get("project") == project_root().name
        ]

    def run_of(self, contents: Contents) -> Run:
        """The run that holds them, which is made if there is none."""
        key = contents.key
        same = [each for each in (*self.own_runs, *self._unclaimed) if each.data.tags[_KEY] == key]
        # An earlier version also kept the score as a param, which cannot be changed.
        same = [run for run in same if run.data.params.get(SCORE, contents.tags[SCORE]) == contents.tags[SCORE]]
        run = next((each for each in same if _variant_of(each) == contents.name), None) or self._create(contents)
        run_id = run.info.run_id
        if self.origin.project and _PROJECT not in run.data.tags:
            self.client.set_tag(run_id, _PROJECT, self.origin.project)
        if _PENDING in run.data.tags or not run.data.params:  # it is new, or a sync was interrupted
            params = contents.params
            tags = [self._store_table(run, contents.table)]
            self.client.log_batch(run_id, list(_metrics(contents)), [Param(*each) for each in params.items()], tags)
            self.client.set_terminated(run_id)
            if _PENDING in run.data.tags:
                self.client.delete_tag(run_id, _PENDING)
        return run

    def _store_table(self, run: Run, columns: dict[str, list[Any]]) -> RunTag:
        """As `log_table` does, but without fetching the run three times over."""
        with TemporaryDirectory() as folder:
            file = Path(folder, "scores.json")
            file.write_text(json.dumps({"columns": list(columns), "data": list(zip(*columns.values(), strict=True))}))
            get_artifact_repository(run.info.artifact_uri, tracking_uri=self.client.tracking_uri).log_artifact(
                str(file)
            )
        return RunTag("mlflow.loggedArtifacts", json.dumps([{"path": file.name, "type": "table"}]))

    def _create(self, contents: Contents) -> Run:
        earlier = [run for run in self.own_runs if _variant_of(run) == contents.name]
        name = new_name(contents.name, contents.params, earlier, self._names)
        tags = {
            _KEY: contents.key,
            NAME: name,
            _VARIANT: contents.name,
            _PROJECT: self.origin.project,
            _PENDING: "true",
        }
        tags |= {"variant": contents.name, "project": project_root().name, "mlflow.source.name": "nofluke"}
        tags |= self.origin.tags | {f"version.{library}": version for library, version in self.study.versions.items()}
        return self.client.create_run(
            self.experiment, run_name=name, tags={key: each for key, each in tags.items() if each}
        )


def _metrics(contents: Contents) -> Iterator[Metric]:
    now = int(time.time() * 1000)
    yield from (Metric(name, value, now, 0) for name, value in contents.metrics.items() if value is not None)
    for name, curve in contents.curves.items():
        yield from (
            Metric(f"{name}_curve", each, now, step) for step, each in zip(curve.steps, curve.median, strict=True)
        )


def _variant_of(run: Run) -> str | None:
    return run.data.tags.get(_VARIANT) or run.data.tags.get("variant") or run.data.tags.get(NAME, "").partition(" ")[0]


def _experiment(client: MlflowClient, name: str) -> Experiment:
    found = client.get_experiment_by_name(name)
    if found is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its GenAI view
        return client.get_experiment(client.create_experiment(name, artifact_location(name), kind))
    if found.lifecycle_stage == "deleted":  # its name cannot be used again
        client.restore_experiment(found.experiment_id)
    return found


def _keep_up_view(client: MlflowClient, experiment: Experiment, study: StudyResult, names: list[str]) -> None:
    """The table that our links open: the best run first, with its name, score and verdict in full."""
    name_width = _LETTER * max(len(f"old: {name}") for name in names)
    rival_width = _LETTER * max((len(name) for name in names if name.startswith(study.references[0])), default=0)
    tags = {f"tags.`{tag}`": width for tag, width in ((SCORE, 280), (VERDICT, 360 + rival_width), (BEST, 200))}
    widths = {"attributes.`Run Name`": max(190, 50 + name_width)} | tags
    view = {
        "selectedColumns": list(tags),
        "columnOrder": list(widths),
        "columnWidths": widths,
        "orderByKey": f"metrics.`{study.metric}`",
        "orderByAsc": not study.scales[study.metric].higher_is_better,
    }
    if experiment.tags.get(key := f"mlflow.sharedViewState.{VIEW}") != json.dumps(view):
        client.set_experiment_tag(experiment.experiment_id, key, json.dumps(view))
