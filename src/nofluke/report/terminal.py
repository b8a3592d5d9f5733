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
    say(f"{study.replicates} replicates; {words.direction(study)}\n")
    show(_fitted(tables.summary(study)))
    say()
    for sentence in words.answer(study):
        say(sentence)
    for claim in study.claims:
        say(f"Claim {claim.name} ({words.statement(claim)}): {claim.outcome}", _STYLES.get(claim.outcome))


def _fitted(summary: tables.Table) -> tables.Table:
    """On a narrow terminal, without the scores' intervals or the last column, which the sentences repeat."""
    if sum(max(map(len, column)) + 3 for column in zip(summary.header, *summary.rows, strict=True)) <= console.width:
        return summary
    header, *rows = (
        [name, re.sub(r" \[.*\]", "", score), *rest] for name, score, *rest, _ in [summary.header, *summary.rows]
    )
    return tables.Table(header, rows)
