"""The cells that say which run a row of scores is, and errors that name its line."""

import re

import pandas as pd

from nofluke.errors import UserError

SEED_NAMES = ("seed", "replicate", "run", "fold", "split")
TASK_NAME = re.compile(r"(data[ _]?set|task|benchmark|problem|env|environment|game|corpus)([ _](name|id))?")
FOLD_NAME = re.compile(r"((cv|k|outer|test)[ _-]?)?folds?[ _.-]?(id|idx|index|number|num|n[or]\.?|#)?")
# Such as 3, seed_3 or Fold 3, in any letter case.
NUMBERED_RUN = r"(seed|replicate|rep|repeat|run|fold|split|trial|s|r)?[ _.#=:-]*-?\d+"


def as_text(column: pd.Series) -> pd.Series:
    return column.astype("string").fillna("").str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def refuse_lines(faulty: pd.Series, problem: str) -> None:
    if faulty.any():
        raise UserError(f"line {faulty.idxmax()} {problem}")
