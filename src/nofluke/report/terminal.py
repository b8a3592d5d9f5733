"""Results on the terminal."""

import re

from rich import box
from rich.table import Table as Grid
from rich.text import Text

from nofluke.console import console, say
from nofluke.report import tables, words
from nofluke.stats.results import StudyResult

_STYLES = {"better": "blue", "holds": "blue", "worse": "dark_orange", "refuted": "dark_orange"}


def show(table: tables.Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, title in enumerate(table.header):
        grid.add_column(Text(title), overflow="fold", no_wrap=not place or title == "Verdict")
    for row in table.rows:
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    console.print(grid)


def show_verdicts(study: StudyResult) -> None:
    say(f"\n{study.name}: {study.question}".removesuffix(": "), "bold")
    if best := words.best(study):
        say(best, "bold")
    say(f"{study.replicates} replicates; {words.direction(study)}\n")
    _show_fitted(tables.summary(study))
    say()
    for sentence in words.answer(study):
        say(sentence)
    for claim in study.claims:
        say(f"Claim {claim.name} ({words.statement(claim)}): {claim.outcome}", _STYLES.get(claim.outcome))


def _show_fitted(summary: tables.Table) -> None:
    """On a narrow terminal the descriptions go below the table. On a narrower one, what the sentences repeat goes."""
    if _fits(summary):
        show(summary)
        return
    header, *rows = (row[:-1] for row in [summary.header, *summary.rows])
    if not _fits(tables.Table(header, rows)):
        header, *rows = (
            [name, *(re.sub(r" \[.*\]", "", each) for each in scores), effect, verdict]
            for name, *scores, effect, verdict, _ in [header, *rows]
        )
    show(tables.Table(header, rows))
    say("".join(f"\n{row[0]}: {row[-1]}" for row in summary.rows), "dim")


def _fits(table: tables.Table) -> bool:
    return sum(max(map(len, column)) + 3 for column in zip(table.header, *table.rows, strict=True)) <= console.width
