"""The small files in git that hold a study's results."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nofluke.config.folders import METRICS, RESULT_FILES, RESULTS
from nofluke.errors import UserError
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.hashes import content_hash
from nofluke.project.storage.files import parse_versioned, write_text
from nofluke.project.storage.git import commit_of, git
from nofluke.project.storage.migrations import upgraded_study
from nofluke.project.storage.ownership import write_output, writing
from nofluke.stats import records
from nofluke.stats.results import Curve, Results, StudyResult, rounded
from nofluke.stats.suites import task_scores

Columns = dict[str, list[float]]


def write_results(results: Results) -> None:
    study, folder = results.study, RESULTS / results.study.name
    with writing(METRICS / study.name) as draft:
        draft.mkdir()
        for name in study.variants:
            write_text(draft / f"{name}.json", _json(study.flat_metrics(name)))
    for name, rows in (("scores", records.scores), ("verdicts", records.verdicts), ("curves", records.curves)):
        write_output(folder / f"{name}.csv", _csv(rows(results)))
    write_output(folder / "study.json", _json(study.model_dump(exclude_defaults=True)))


def read_results(name: str, project: Path = Path()) -> Results:
    folder = project / RESULTS / name
    return _parse(lambda file: (folder / file).read_text("utf-8"), str(folder))


def committed_results(name: str, revision: str) -> Results | None:
    """Read a study's results at a git revision, or None if it has none there."""
    folder = f"{commit_of(revision)}:./{RESULTS.as_posix()}/{name}"
    if '"format"' not in (git("show", f"{folder}/study.json") or ""):
        return None
    return _parse(lambda file: git("show", f"{folder}/{file}") or "", f"{RESULTS / name} at {revision}")


def committed_studies(revision: str) -> list[str]:
    listing = git("ls-tree", "-z", "--name-only", f"{commit_of(revision)}", f"{RESULTS.as_posix()}/") or ""
    return [Path(path).name for path in listing.split("\0") if path]


def results_digest(name: str) -> str:
    """Tells one revision's results from another's."""
    return short_hash("".join(content_hash(RESULTS / name / file) for file in RESULT_FILES).encode())


def _parse(text_of: Callable[[str], str], source: str) -> Results:
    try:
        study = StudyResult.model_validate(
            upgraded_study(parse_versioned(text_of("study.json"), f"study.json in {source}"))
        )
        scores, curves = _columns(text_of("scores.csv")), _columns(text_of("curves.csv"))
        tasks = {task: _results(own, scores[task], curves[task]) for task, own in study.tasks.items()}
        if tasks:
            return Results(study=study, scores=task_scores(tasks), curves={}, tasks=tasks)
        return _results(study, scores[""], curves[""])
    except UserError:
        raise
    except OSError, LookupError, TypeError, ValueError:
        raise UserError(f"files in {source} are missing or damaged: `nofluke run` writes them all") from None


def _results(study: StudyResult, scores: dict[str, Columns], curves: dict[str, Columns]) -> Results:
    table = {
        name: {metric: np.reshape(scores[name][metric], study.replicates_of(name)) for metric in variant.estimates}
        for name, variant in study.variants.items()
    }
    return Results(study=study, scores=table, curves={variant: _curves(own) for variant, own in curves.items()})


def _curves(columns: Columns) -> dict[str, Curve]:
    """Read a variant's curves. Format 1 has a point for each epoch, and no column of steps."""
    found = {}
    for name in ["loss", *(column.removesuffix("_low") for column in columns if column.endswith("_low"))]:
        points = np.array(
            [
                columns.get("step") or columns["epoch"],
                *(columns[column] for column in ["epoch", *records.curve_columns(name)]),
            ]
        )
        steps, epochs, median, low, high = points[:, ~np.isnan(points[2])].tolist()
        if steps:
            found[name] = Curve(steps=steps, epochs=epochs, median=median, low=low, high=high)
    return found


def _json(content: Any) -> str:
    return json.dumps(rounded(content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _csv(table: records.Records) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([table.columns, *table.rows])
    return text.getvalue()


def _columns(text: str) -> dict[str, dict[str, Columns]]:
    """For each task of a suite, or else under "", each variant's numeric columns."""
    tasks: dict[str, dict[str, Columns]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in csv.DictReader(io.StringIO(text)):
        own = tasks[row.pop("task") if text.startswith("task,") else ""][row.pop("variant")]
        for column, cell in row.items():
            own[column].append(float(cell or "nan"))
    return tasks
