"""Results on the terminal."""

import re

from rich import box
from rich.table import Table as Grid
from rich.text import Text

from nofluke.console import console, say
from nofluke.errors import UserError
from nofluke.report import tables, words
from nofluke.scoring.result_files import committed_results, read_results
from nofluke.scoring.results import Results
from nofluke.scoring.revisions import changes
from nofluke.storage.files import REPORTS, RESULTS

_STYLES = {"better": "blue", "holds": "blue", "worse": "dark_orange", "refuted": "dark_orange"}


def show(table: tables.Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, title in enumerate(table.header):
        grid.add_column(Text(title), overflow="fold", no_wrap=not place or title == "Verdict")
    for row in table.rows:
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    console.print(grid)


def show_study(name: str) -> None:
    results = read_results(name)
    study = results.study
    say(f"\n{name}: {study.question}".removesuffix(": "), "bold")
    say(f"{study.replicates} replicates; {words.direction(study)}\n")
    show(_fitted(tables.summary(study)))
    say()
    for sentence in words.answer(study):
        say(sentence)
    for claim in study.claims:
        say(f"Claim {claim.name} ({words.statement(claim)}): {claim.outcome}", _STYLES.get(claim.outcome))
    _show_changes(results)
    say(
        f"Report: {REPORTS / name / 'report.html'}. Scores and verdicts: {RESULTS / name}. MLflow: nofluke ui\n",
        "dim",
    )


def _fitted(summary: tables.Table) -> tables.Table:
    """On a narrow terminal, without the scores' intervals or the last column, which the sentences repeat."""
    if sum(max(map(len, column)) + 3 for column in zip(summary.header, *summary.rows, strict=True)) <= console.width:
        return summary
    header, *rows = (
        [name, re.sub(r" \[.*\]", "", score), *rest] for name, score, *rest, _ in [summary.header, *summary.rows]
    )
    return tables.Table(header, rows)


def _show_changes(results: Results) -> None:
    try:
        base = committed_results(results.study.name, "HEAD")
        for each in changes(results, base, "HEAD") if base else []:
            say(f"{each.variant} against its committed scores: {each.verdict}, {words.effect(each)}", "bold")
    except UserError as error:
        say(f"Not compared with the committed scores. {error}", "dim")
