"""Notice scores that come from several data sets, and so are no independent runs."""

import pandas as pd

from nofluke.errors import UserError
from nofluke.stats.score_tables.labels import NUMBERED_RUN, TASK_NAME, as_text


def refuse_named_tasks(others: pd.DataFrame) -> None:
    for name in others:
        if TASK_NAME.fullmatch(name.casefold()) and as_text(others[name]).replace("", None).nunique() > 1:
            raise _needs_task_column(name)


def refuse_named_rows(labels: pd.DataFrame) -> None:
    """Where nothing says that a row is a seed, a name for it, or a kind, may be that of a data set."""
    for name in labels:
        text = as_text(labels[name]).replace("", None).dropna()
        if (
            text.nunique() > 1
            and 2 * len(text) > len(labels)
            and not text.str.fullmatch(NUMBERED_RUN, case=False).all()
        ):
            raise UserError(
                f"the column {name!r} names the rows, such as {text.iloc[0]!r}. If they are data sets, give "
                f"--task-column {name}. If they are runs on one, give --seed-column {name}"
            )


def refuse_hidden_tasks(others: pd.DataFrame, rows: pd.DataFrame) -> None:
    """Whatever its name, a column whose few values explain most of the spread of each variant's scores."""
    variants, scores = rows["variant"].reset_index(drop=True), rows["score"].reset_index(drop=True)
    spread = scores - scores.groupby(variants).transform("mean")
    for name in others:
        labels = as_text(others[name])[rows.index].reset_index(drop=True)
        table = pd.crosstab(labels, variants)
        within = spread - spread.groupby(labels).transform("mean")
        if len(table) > 1 and (table > 1).all(axis=None) and (within**2).sum() < 0.2 * (spread**2).sum():
            raise _needs_task_column(name)


def _needs_task_column(name: str) -> UserError:
    return UserError(
        f"the column {name!r} shows that these scores come from several tasks, so they are not independent runs. "
        f"Judge them by task, with --task-column {name}, or keep the rows of one"
    )
