"""`nofluke compare`: from one table to a project, and its verdicts."""

import filecmp
import re
from contextlib import chdir
from math import ceil
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml.comments import CommentedMap

from nofluke.config.params import PARAMS_FILE, to_yaml
from nofluke.config.settings import located
from nofluke.console import say
from nofluke.data.seeds import Seeds
from nofluke.data.table_task import TableTask
from nofluke.data.tables.cells import find_column, read_cells
from nofluke.errors import unknown
from nofluke.pipeline.create import Files, create
from nofluke.pipeline.run import run
from nofluke.report.tables import Table
from nofluke.report.terminal import show
from nofluke.stats.metrics import Scorer

STUDY = "table"


def compare(file: Path, out: Path, metric: str | None, replicates: int | None, seed: int, **given: Any) -> None:
    """`given` holds the keys of the study's `data` block."""
    cells = read_cells(file)
    settings = _settings(file, cells, {key: value for key, value in given.items() if value not in (None, [])})
    parsed, settings = settings.parse(cells), settings.settled()
    scorer = Scorer(settings, {})
    metric = metric or settings.standard_metrics()[0]
    if metric not in scorer.metrics:
        raise unknown(f"{settings.kind} metric", metric, scorer.metrics)
    replicates = replicates or (len(parsed.given) if parsed.metadata.design == "resplit" and parsed.given else 10)
    rows = [len(parsed.split(Seeds(seed, k).rng("data"), k, replicates).train) for k in range(replicates)]

    say(f"{file.name}: {parsed.file_rows:,} rows, taken as {settings.kind} and judged on {metric}.", "bold")
    say("--task and --metric change that.\n")
    show(Table(["Column", "Role", "Treatment"], parsed.treatments()))
    for note in ["", *parsed.notes, ""]:
        say(note)

    copies = {key: Path(name) for key in ("file", "splits") if (name := getattr(settings, key))}
    names = {key: "data/" + re.sub(r"[^\w.-]", "_", path.name) for key, path in copies.items()}
    study = {
        "question": f"Which model best predicts {parsed.metadata.target} in {file.name}?",
        "data": _flow(task="table", **settings.model_dump(exclude_defaults=True) | names),
        "replicates": replicates,
        "seed": seed,
        "compare": _flow(
            metric=metric,
            reference="linear",
            margin=0.05 if scorer.metrics[metric].scale == "ratio" else 0.01,
        ),
    }
    params = to_yaml({"studies": {STUDY: study}, "variants": _variants(max(rows))})
    files: Files = {str(PARAMS_FILE): params} | {names[key]: path for key, path in copies.items()}
    if not _is_written(out, files):
        create(out, STUDY, files)
    del cells, parsed
    with chdir(out):
        run()
    say(f"The project is in {out}, and the paths above start there. Edit its params.yaml, then `nofluke run`.")


def _settings(file: Path, cells: pd.DataFrame, given: dict[str, Any]) -> TableTask:
    given |= {key: find_column(cells, given[key]) for key in ("target", "group", "time") if key in given}
    # One `--drop` may name several columns with commas, unless that is itself a name.
    drop = [part for name in given.get("drop", []) for part in ([name] if name in cells else name.split(","))]
    given["drop"] = [find_column(cells, name) for name in drop]
    with located(""):
        return TableTask.model_validate({"file": str(file), **given})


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
        "linear": _flow(study=STUDY, model="linear"),
        "trees": _flow(study=STUDY, model="trees"),
        "mlp": {
            "study": STUDY,
            "model": "table_mlp",
            "options": _flow(members=members),
            "training": _flow(**training, steps=steps, weight_decay=decays[0]),
        },
        "transformer": {
            "study": STUDY,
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
