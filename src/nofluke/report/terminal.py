"""Results on the terminal."""

import io
import re
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from nofluke.console import console, plain_console, say
from nofluke.report import costs, tables, words
from nofluke.stats.results import StudyResult

_STYLES = {"better": "blue", "holds": "blue", "worse": "dark_orange", "refuted": "dark_orange"}


def show(table: tables.Table, on: Console = console) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, title in enumerate(table.header):
        grid.add_column(Text(title), overflow="fold", no_wrap=not place or title == "Verdict")
    for row in table.rows:
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    on.print(grid)


def show_verdicts(study: StudyResult, on: Console = console) -> None:
    line = partial(say, on=on)
    title = study.name + ", over seeds alone" * study.covers_seeds_alone
    line(f"\n{title}: {study.question}".removesuffix(": "), "bold")
    if lead := words.lead(study):
        line(lead, "bold")
    line(f"{words.extent(study)}; {words.direction(study)}\n")
    _show_fitted(study, on)
    for table in (tables.by_task(study), tables.setting_effects(study)):
        if table.rows:
            line()
            show(table, on)
    line()
    for sentence in words.answer(study):
        line(sentence)
    for claim in study.claims:
        line(f"Claim {claim.name} ({words.statement(claim)}): {claim.outcome}", _STYLES.get(claim.outcome))


def verdicts_text(study: StudyResult) -> str:
    text = io.StringIO()
    show_verdicts(study, plain_console(file=text, width=console.width, force_terminal=False))
    return "\n".join(line.rstrip() for line in text.getvalue().strip().splitlines())


def _show_fitted(study: StudyResult, on: Console) -> None:
    """On a narrow terminal the descriptions go below the table, and then the costs and what the sentences repeat."""
    summary = tables.summary(study)
    if _fits(summary):
        show(summary, on)
        return
    header, *rows = (row[:-1] for row in [summary.header, *summary.rows])
    cut_off = {}
    if not _fits(tables.Table(header, rows)):
        kept, cut_off = header.index("Verdict") + 1, costs.columns(study)
        header, *rows = (
            [name, *(re.sub(r" \[.*\]", "", each) for each in scores), effect, verdict]
            for name, *scores, effect, verdict in (row[:kept] for row in [header, *rows])
        )
    show(tables.Table(header, rows), on)
    if cut_off:
        say("", on=on)
        by_variant = tables.Table.of({"Variant": list(study.in_order), **cut_off})
        show(by_variant._replace(rows=[row for row in by_variant.rows if any(row[1:])]), on)
    say("".join(f"\n{row[0]}: {row[-1]}" for row in summary.rows), "dim", on)


def _fits(table: tables.Table) -> bool:
    return sum(max(map(len, column)) + 3 for column in zip(table.header, *table.rows, strict=True)) <= console.width
