"""Commands that make a project."""

from pathlib import Path
from typing import Any

import click

decimal_option = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the file leaves it open."
)
dates_option = click.option(
    "--dates", type=click.Choice(["day_first", "month_first", "year_first"]), help="Likewise, for 01/02/2024."
)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--from", "study", metavar="STUDY", default="starter", help="A shipped study or example, such as grokking."
)
def init(folder: Path, study: str) -> None:
    """Write a small working project in DIR."""
    from nofluke.project.create import init

    init(folder, study)


def _roles(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if malformed := [text for text in given if "=" not in text]:
        raise click.BadParameter(f"write {malformed[0]!r} as NAME=ROLE, such as zone=category")
    return dict(text.rsplit("=", 1) for text in given)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", required=True, metavar="COLUMN", help="What to predict. --target=-1 is the last column.")
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The project to write.",
)
@click.option("--task", "kind", type=click.Choice(["regression", "classification"]), help="[default: by the target]")
@click.option("--metric", help="The one that decides.  [default: rmse, accuracy or average_precision]")
@click.option("--positive", metavar="CLASS", help="The class to be found.  [default: a rare one, or else the last]")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=ROLE",
    callback=_roles,
    help="Read a column as a number, category, date, text or identifier. May be repeated.",
)
@click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out. May be repeated.")
@click.option("--group", metavar="COLUMN", help="Keep each of its values on one side of every split.")
@click.option("--time", metavar="COLUMN", help="Test on later rows than were trained on.")
@click.option("--history", type=click.IntRange(1), help="Forecast the target as a series, from this many steps.")
@click.option("--horizon", type=click.IntRange(1), help="The steps to forecast.  [default: 1]")
@click.option("--season", type=click.IntRange(1), help="The steps in a season, for the seasonal baseline.")
@click.option("--gaps", type=click.Choice(["skip", "join"]), help="Where a series has gaps.  [default: skip]")
@click.option("--independent-rows", is_flag=True, help="Split at random, even if rows are shifted copies of others.")
@click.option(
    "--splits",
    type=click.Path(exists=True, dir_okay=False),
    help="A JSON list of each replicate's test rows.",
)
@click.option(
    "--repeats",
    type=click.Choice(["together", "apart", "mean"]),
    help="Where identical rows go. For a series, mean averages rows of one time.  [default: together]",
)
@click.option("--replicates", type=click.IntRange(1, 10_000), help="[default: 10, or as many as --splits has]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the splits and the training.")
@click.option("--na", type=click.Choice(["class", "missing"]), help="What NA is in the target, if that is in doubt.")
@decimal_option
@dates_option
def compare(drop: tuple[str, ...], **options: Any) -> None:
    """Compare a linear model, trees, an MLP and a Transformer on the table in FILE.

    With --history, compare a linear model and an MLP as forecasters.
    """
    from nofluke.cli.compare import compare

    compare(drop=list(drop), **options)


COMMANDS = (init, compare)
