"""Find rows of runs that were pruned, crashed or are still going. Their scores are not those of a whole run."""

from typing import Literal

import pandas as pd

from nofluke.data.tables.reading.layout import MISSING
from nofluke.errors import UserError
from nofluke.stats.score_tables.labels import as_text

Unfinished = Literal["skip", "score"]
_FINISHED = r"(\w+\.)?(complete[d]?|finished|done|success(ful)?|succeeded|terminated|ok|passed|true|yes)"
_CUT_SHORT = (
    r"(\w+\.)?(pruned|fail(ed|ure)?|crash(ed)?|killed|error(ed)?|(early[ _-]?)?stopped|cancell?ed|aborted|preempted"
    r"|interrupted|abandoned|timed?[ _-]?out|oom|diverged|running|waiting|pending|queued|scheduled|paused"
    r"|incomplete|unfinished)"
)
_STATUS_NAME = r"((run|trial|job|exit)[ _.-]?)?(state|status)"
_ERROR_NAME = r"(error|exception|traceback)([ _](message|msg|type))?"
_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0")
_MOST_NAMED = 10


def status_columns(cells: pd.DataFrame) -> dict[str, pd.Series]:
    """Each column that says how runs ended, with a mask of the rows that did not finish."""
    found = {name: _cut_short(name, as_text(cells[name]).str.lower()) for name in cells}
    return {str(name): mask for name, mask in found.items() if mask is not None}


def _cut_short(name: object, text: pd.Series) -> pd.Series | None:
    title = pd.Series([str(name).lower().removeprefix("is_")])
    answers = text[~text.isin(MISSING)]
    if answers.isin(_TRUE + _FALSE).all() and title.str.fullmatch(f"{_FINISHED}|{_CUT_SHORT}").all():
        return ~text.isin(_TRUE) if title.str.fullmatch(_FINISHED).all() else text.isin(_TRUE)
    finished = text.str.fullmatch(_FINISHED)
    if title.str.fullmatch(_STATUS_NAME).all() and finished.any():
        return ~finished
    if title.str.fullmatch(r"(exit|return)[ _]?(code|status)").all():
        return text.ne("0")
    if title.str.fullmatch(_ERROR_NAME).all() and answers.str.contains(r"[a-z]{4}").all():
        return ~text.isin((*MISSING, "none"))
    cut_short = text.str.fullmatch(_CUT_SHORT)
    # Among numbers, such a word stands in for a score, and is refused as no number.
    return cut_short if cut_short.any() and not answers.str.fullmatch(r"[-+\d.,e% ]+").any() else None


def finished_rows(
    cells: pd.DataFrame, statuses: dict[str, pd.Series], fate: Unfinished | None, notes: list[str]
) -> pd.DataFrame:
    for name, cut_short in statuses.items():
        lines = cells.index[cut_short[cells.index]]
        if not len(lines):
            continue
        named = [f"{line} ({as_text(cells[name])[line] or 'empty'})" for line in lines]
        runs = f"by the column {name!r}, the runs on these lines"
        notes.append(settle(runs, named, fate))
        cells = cells.drop(lines) if fate == "skip" else cells
    if cells.empty:
        raise UserError("no run has finished")
    return cells


def settle(runs: str, names: list[str], fate: Unfinished | None) -> str:
    """A note on what became of unfinished runs, or an error if the user has not said."""
    listed = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    if fate is None:
        raise UserError(
            f"{runs} did not finish: {listed}. Give `--unfinished skip` to leave them out, "
            "or `--unfinished score` to count their scores as they are"
        )
    outcome = "were left out, which flatters a variant that often fails" if fate == "skip" else "count all the same"
    return f"{runs} did not finish, and {outcome}: {listed}"
