"""Commands that use results."""

import json
from pathlib import Path
from typing import Any

import click

from nofluke.cli.starting import dates_option, decimal_option
from nofluke.project.location import enter_project


@click.command()
@click.argument("variant")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path))
@click.option("--replicate", type=click.IntRange(0), help="Use this one.  [default: the average of all]")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    help="A new CSV file.  [default: print]",
)
@click.option("--project", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@decimal_option
@dates_option
def predict(variant: str, file: Path, replicate: int | None, out: Path | None, project: Path, **locale: Any) -> None:
    """Apply a trained VARIANT to the rows of FILE."""
    if out and out.exists():
        raise click.BadParameter(f"{out} exists already", param_hint="--out")
    enter_project(project)
    from nofluke.cli.predict import predict
    from nofluke.data.tables.columns.values import Locale

    table = predict(variant, file, replicate, Locale(**locale))
    if out:
        out.write_text(table, encoding="utf-8")
    else:
        click.echo(table.encode(), nl=False)  # UTF-8, as in a file, so that no label is lost


def _step(context: click.Context, option: click.Parameter, given: str | None) -> str | int | None:
    if given not in (None, "last", "mean") and not given.isdecimal():
        raise click.BadParameter(f"{given!r} is not last, mean or a step's number")
    return int(given) if given and given.isdecimal() else given


def _names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """Split the names that were given with commas.

    A name that has a comma of its own needs a flag of its own.
    """
    return [name.strip() for name in (given[0].split(",") if len(given) == 1 else given)]


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--metric", required=True, help="The column of scores, or their name in a wide table.")
@click.option("--reference", required=True, help="The variant that the others are compared with.")
@click.option("--higher-is-better/--lower-is-better", default=None, help="Required.")
@click.option("--margin", type=float, default=0.0, help="A change this small does not matter.")
@click.option("--scale", type=click.Choice(["difference", "ratio"]), default="difference", help="Ratios suit losses.")
@click.option(
    "--design",
    type=click.Choice(["fixed", "fresh", "resplit"]),
    help="What each seed changed.  [default: resplit for folds, or else fixed]",
)
@click.option("--test-share", type=float, help="Of the rows, for --design resplit.")
@click.option("--variants", multiple=True, metavar="A,B", callback=_names, help="Compare only these.  [default: all]")
@click.option("--variant-column", metavar="NAME", help="[default: variant]")
@click.option("--seed-column", metavar="NAME", help="Or an MLflow param.  [default: seed or replicate]")
@click.option("--task-column", metavar="NAME", help="Judge across the data sets that this column names.")
@click.option("--step-column", metavar="NAME", help="[default: step, epoch or the like]")
@click.option("--step", metavar="last|mean|N", callback=_step, help="Which counts, where a run has several scores.")
@click.option("--unfinished", type=click.Choice(["skip", "score"]), help="For pruned, crashed or running runs.")
@click.option(
    "--experiment", metavar="NAME", help="Read this MLflow experiment. FILE may be its store, such as mlruns."
)
@click.option("--group-by", metavar="PARAM", help="The param that names each of its runs' variant.")
@decimal_option
@click.option("--json", "as_json", is_flag=True, help="Print a list with an object for each comparison.")
def verdict(file: Path | None, experiment: str | None, group_by: str | None, as_json: bool, **options: Any) -> None:
    """Give verdicts on scores that you already have, in FILE or in MLflow."""
    if options["higher_is_better"] is None:
        raise click.UsageError("say which way is better: --higher-is-better or --lower-is-better")
    if not (file or experiment) or bool(experiment) != bool(group_by):
        raise click.UsageError("give either FILE, or --experiment with --group-by")
    if file and not experiment and (file.is_dir() or file.suffix == ".db"):
        raise click.UsageError(f"{file} is no table. If it is an MLflow store, give --experiment and --group-by")
    from nofluke.report import tables, terminal, words
    from nofluke.stats.existing import verdict
    from nofluke.stats.results import VERDICT_COLUMNS

    scores: Any = file
    read: list[str] = []
    if experiment and group_by:
        from nofluke.tracking.scores import experiment_scores, runs_of

        options["variant_column"] = group_by
        params = list(filter(None, [group_by, options["seed_column"], options["task_column"]]))
        chosen = [options["reference"], *options["variants"]] if options["variants"] else []
        runs = runs_of(experiment, options["metric"], file)
        scores, read = experiment_scores(runs, params, chosen, options.pop("step"), options["unfinished"])
    found = verdict(scores, **options)
    design = found[0].design
    notes = [
        *(f"{note[0].upper()}{note[1:]}." for note in [*read, *found[0].table_notes]),
        *(
            f"{comparison.variant} against {comparison.against}: {comparison.note}."
            for comparison in found
            if comparison.note
        ),
        *words.limits(design, min(comparison.replicates for comparison in found)),
    ]
    if as_json:
        click.echo(
            json.dumps(
                [{name: getattr(comparison, name) for name in VERDICT_COLUMNS} for comparison in found], indent=1
            )
        )
    else:
        if design == "fixed":
            click.echo(words.SEEDS_ALONE)
        terminal.show(tables.comparisons(found))
        click.echo("\n".join(["", *words.sentences(found, design)]))
    click.echo("\n".join(notes), err=as_json)


COMMANDS = (predict, verdict)
