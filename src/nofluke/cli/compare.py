"""`nofluke compare`: from one table to a project, and its verdicts."""

import filecmp
import re
from contextlib import chdir
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from ruamel.yaml.comments import CommentedMap

from nofluke.config.params import PARAMS_FILE, to_yaml
from nofluke.config.settings import located
from nofluke.console import say
from nofluke.data.seeds import Seeds
from nofluke.data.series_task import SeriesTask
from nofluke.data.table_task import TableTask
from nofluke.data.tables.reading.cells import find_column, read_cells
from nofluke.data.task import Task, sample_replicate
from nofluke.errors import UserError, unknown
from nofluke.project.create import Files, create
from nofluke.project.run import run
from nofluke.report.tables import Table
from nofluke.report.terminal import show
from nofluke.stats.metrics import Scorer


def compare(file: Path, out: Path, metric: str | None, replicates: int | None, seed: int, **given: Any) -> None:
    """`given` holds the keys of the study's `data` block."""
    given = {key: value for key, value in given.items() if value}
    describe = _series if "history" in given else _table
    name, task, replicates, variants = describe(file, given, metric, replicates, seed)
    metric = _main_metric(task, metric)

    copies = {key: Path(path) for key in ("file", "splits") if (path := getattr(task, key, None))}
    names = {key: "data/" + re.sub(r"[^\w.-]", "_", path.name) for key, path in copies.items()}
    study = {
        "question": f"Which model best predicts {task.metadata().target} in {file.name}?",
        "data": _flow(task=name, **task.model_dump(exclude_defaults=True) | names),
        "replicates": replicates,
        "seed": seed,
        "compare": _flow(
            metric=metric,
            reference="linear",
            margin=0.05 if Scorer(task, {}).metrics[metric].scale == "ratio" else 0.01,
        ),
    }
    params = to_yaml({"studies": {name: study}, "variants": variants})
    files: Files = {str(PARAMS_FILE): params} | {names[key]: path for key, path in copies.items()}
    if not _is_written(out, files):
        create(out, name, files)
    del task
    with chdir(out):
        run()
    say(f"The project is in {out}, and the paths above start there. Edit its params.yaml, then `nofluke run`.")


class _Study(NamedTuple):
    name: str  # which is also its task's
    task: Task
    replicates: int
    variants: dict[str, Any]


def _table(file: Path, given: dict[str, Any], metric: str | None, replicates: int | None, seed: int) -> _Study:
    if of_series := [key for key in given if key not in TableTask.model_fields]:
        raise UserError(f"--{of_series[0]} is for a series, so give its --history too")
    cells = read_cells(file)
    given |= {key: find_column(cells, given[key]) for key in ("target", "group", "time") if key in given}
    given["drop"] = _listed(cells, given.get("drop", []))
    with located(""):
        task = TableTask.model_validate({"file": str(file), **given})
    parsed, task = task.parse(cells), task.settled()
    metric = _main_metric(task, metric)
    replicates = replicates or (len(parsed.given) if parsed.metadata.design == "resplit" and parsed.given else 10)
    rows = [len(parsed.split(Seeds(seed, k).rng("data"), k, replicates).train) for k in range(replicates)]

    say(f"{file.name}: {parsed.file_rows:,} rows, taken as {task.kind} and judged on {metric}.", "bold")
    say("--task and --metric change that, and --column NAME=ROLE changes a role.\n")
    show(Table(["Column", "Role", "Treatment"], parsed.treatments()))
    for note in ["", *parsed.notes, ""]:
        say(note)
    return _Study("table", task, replicates, _variants(max(rows)))


def _series(file: Path, given: dict[str, Any], metric: str | None, replicates: int | None, seed: int) -> _Study:
    if of_tables := [key for key in given if key not in SeriesTask.model_fields]:
        flag = {"kind": "task", "columns": "column"}.get(of_tables[0], of_tables[0].replace("_", "-"))
        raise UserError(f"--{flag} is for a table, and --history makes this a series")
    given["target"] = _listed(read_cells(file), [given["target"]])
    with located(""):
        task = SeriesTask.model_validate({"file": str(file), **given})
    metric, replicates = _main_metric(task, metric), replicates or 10
    for replicate in range(replicates):  # so that a series that is too short leaves no project behind
        sample_replicate(task, seed, replicate, replicates)

    steps = f"{task.horizon} step{'s' * (task.horizon > 1)} of {', '.join(task.target)} from the last {task.history}"
    say(f"{file.name}: forecasts of {steps}, judged on {metric}.", "bold")
    for note in [*task.notes(), ""]:
        say(note)
    training = _flow(optimizer="adamw", lr=0.003, batch_size=64, schedule="cosine", steps=2000, weight_decay=0.05)
    variants = {
        "linear": _flow(study="series", model="linear"),
        "mlp": {"study": "series", "model": "mlp", "training": training},
    }
    return _Study("series", task, replicates, variants)


def _main_metric(task: Task, given: str | None) -> str:
    metric = given or [*task.preferred_metrics(), *task.standard_metrics()][0]
    if metric not in task.standard_metrics():
        kind = "classification" if task.is_classification() else "regression"
        raise unknown(f"{kind} metric", metric, task.standard_metrics())
    return metric


def _listed(cells: pd.DataFrame, given: list[str]) -> list[str]:
    """One flag may name several columns with commas, unless that is itself a name."""
    return [find_column(cells, part) for name in given for part in ([name] if name in cells else name.split(","))]


def _variants(rows: int) -> dict[str, Any]:
    """The same four for any table. Only the batch, the budget, the decay and the ensemble follow its size."""
    batch, members = (64, 16) if rows <= 10_000 else (256, 4)
    steps = min(max(200 * ceil(rows / batch), 600), 4000)
    # As a prior would, decay counts for less against more rows.
    decays = [float(f"{decay * min(1, 2000 / rows):.2g}") for decay in (0.05, 0.3)]
    training = {"optimizer": "adamw", "lr": 0.01, "batch_size": batch, "schedule": "cosine", "warmup": 0.05}
    transformer = {"width": 16, "feedforward": 32, "layers": 1, "dropout": 0.0, "encoding": "learned"}
    transformer |= {"embedding_scale": 0.5, "max_tokens": 12, "head": [32], "head_activation": "gelu"}
    return {
        "linear": _flow(study="table", model="linear"),
        "trees": _flow(study="table", model="trees"),
        "mlp": {
            "study": "table",
            "model": "table_mlp",
            "options": _flow(members=members),
            "training": _flow(**training, steps=steps, weight_decay=decays[0]),
        },
        "transformer": {
            "study": "table",
            "model": "transformer",
            "options": _flow(**transformer),
            "training": _flow(**training, steps=steps // 2, weight_decay=decays[1], patience=50, validation=0.1),
        },
    }


def _flow(**values: Any) -> CommentedMap:
    """A block that is written on one line."""
    block = CommentedMap(values)
    block.fa.set_flow_style()
    return block


def _is_written(folder: Path, files: Files) -> bool:
    """Whether the same command wrote this folder before, so that it can simply go on."""
    return all(
        (path := folder / name).is_file()
        and (
            filecmp.cmp(path, content, shallow=False)
            if isinstance(content, Path)
            else path.read_text("utf-8") == content
        )
        for name, content in files.items()
    )
