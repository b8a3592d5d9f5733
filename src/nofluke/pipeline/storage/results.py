"""The small files in git that hold a study's results."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nofluke.config.folders import METRICS, RESULTS
from nofluke.errors import UserError
from nofluke.pipeline.storage.files import parse_versioned, write_text
from nofluke.pipeline.storage.git import commit_of, git
from nofluke.pipeline.storage.migrations import upgraded_study
from nofluke.pipeline.storage.outputs import RESULT_FILES
from nofluke.pipeline.storage.ownership import write_output, writing
from nofluke.plan.code import content_hash, short_hash
from nofluke.stats.results import VERDICT_COLUMNS, Curve, Results, StudyResult, rounded


def write_results(results: Results) -> None:
    study, folder = results.study, RESULTS / results.study.name
    with writing(METRICS / study.name) as draft:
        draft.mkdir()
        for name in study.variants:
            write_text(draft / f"{name}.json", _json(study.flat_metrics(name)))
    scores = [
        [name, replicate, *(own[column][replicate] if column in own else None for column in study.scales)]
        for name, own in results.scores.items()
        for replicate in range(study.replicates)
    ]
    verdicts = [[getattr(each, column) for column in VERDICT_COLUMNS] for each in study.decisive]
    curves = [
        [name, *row]
        for name, each in results.curves.items()
        for row in zip(each.epochs, each.loss, each.low, each.high, strict=True)
    ]
    write_output(folder / "scores.csv", _csv(["variant", "replicate", *study.scales], scores))
    write_output(folder / "verdicts.csv", _csv(VERDICT_COLUMNS, verdicts))
    write_output(folder / "curves.csv", _csv(["variant", "epoch", "loss", "low", "high"], curves))
    write_output(folder / "study.json", _json(study.model_dump(exclude_defaults=True)))


def read_results(name: str, project: Path = Path()) -> Results:
    folder = project / RESULTS / name
    return _parse(lambda file: (folder / file).read_text("utf-8"), str(folder))


def committed_results(name: str, revision: str) -> Results | None:
    """None if there is no such revision, or it has no results for that study."""
    folder = f"{commit_of(revision)}:./{RESULTS.as_posix()}/{name}"
    if '"format"' not in (git("show", f"{folder}/study.json") or ""):
        return None
    return _parse(lambda file: git("show", f"{folder}/{file}") or "", f"{RESULTS / name} at {revision}")


def committed_studies(revision: str) -> list[str]:
    listing = git("ls-tree", "-z", "--name-only", f"{commit_of(revision)}", f"{RESULTS.as_posix()}/") or ""
    return [Path(each).name for each in listing.split("\0") if each]


def results_digest(name: str) -> str:
    """Tells one revision's results from another's."""
    return short_hash("".join(content_hash(RESULTS / name / each) for each in RESULT_FILES).encode())


def _parse(text_of: Callable[[str], str], source: str) -> Results:
    try:
        study = StudyResult.model_validate(
            upgraded_study(parse_versioned(text_of("study.json"), f"study.json in {source}"))
        )
        columns = _columns(text_of("scores.csv"))
        scores = {
            name: {metric: np.reshape(columns[name][metric], study.replicates) for metric in variant.estimates}
            for name, variant in study.variants.items()
        }
        curves = {
            variant: Curve.model_validate({"epochs": own.pop("epoch"), **own})
            for variant, own in _columns(text_of("curves.csv")).items()
        }
    except UserError:
        raise
    except (OSError, LookupError, TypeError, ValueError):
        raise UserError(f"files in {source} are missing or damaged: `nofluke run` writes them all") from None
    return Results(study=study, scores=scores, curves=curves)


def _json(content: Any) -> str:
    return json.dumps(rounded(content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _csv(header: Sequence[str], rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *map(rounded, rows)])
    return text.getvalue()


def _columns(text: str) -> dict[str, dict[str, list[float]]]:
    """Each variant's numeric columns."""
    variants: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(io.StringIO(text)):
        own = variants[row.pop("variant")]
        for column, cell in row.items():
            own[column].append(float(cell or "nan"))
    return variants
