"""Tell the steps of a run, such as its epochs, from runs. Steps are not independent, so a run has one score."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from nofluke.data.rows import Array
from nofluke.errors import UserError

Step = Literal["last", "mean"] | int
STEP_NAME = re.compile(
    r"(.*[/_ .])?((time)?step|epoch|iter|iteration|update|episode|round|generation|checkpoint|frame)s?"
    r"([_ ](total|num))?"
)
_FEWEST_STEPS = 12  # from which chance hardly ever makes independent scores look like a curve
ASK_FOR_STEP = "Say which counts: `--step last`, `--step mean` as for folds, or a step's number"


def score_at(scores: pd.Series, step: Step, run: str) -> float:
    """One run's score, from its scores by step. A step with no score is one at which it was not tested."""
    scores = scores.dropna().sort_index()
    if scores.index.has_duplicates:
        raise UserError(
            f"{run} has step {scores.index[scores.index.duplicated()][0]:g} twice. "
            "If those are different runs, name the column that tells them apart with --seed-column"
        )
    if scores.empty:
        raise UserError(f"{run} has no score at any step")
    if step == "mean":
        return float(scores.mean())
    if step != "last" and step not in scores.index:
        raise UserError(f"{run} has no score at step {step}. Its last step is {scores.index[-1]:g}")
    return float(scores.iloc[-1] if step == "last" else scores[step])


def describe(step: Step, last_steps: list[float]) -> str:
    if step == "mean":
        return "each run's score is the mean over its steps"
    if step != "last":
        return f"each run's score is that of step {step}"
    first, last = min(last_steps), max(last_steps)
    return "each run's score is that of its last step, " + (
        f"{last:g}" if first == last else f"from {first:g} to {last:g}"
    )


def are_curves(by_run: list[Array], has_seeds: bool) -> bool:
    """Given the steps of the rows that may be one run. Without seeds, each could be where a run of its own ended."""
    curves = [steps for steps in by_run if np.ptp(steps)]
    if not curves or has_seeds:
        return bool(curves)
    are_shared = len(curves) > 1 and all(set(steps) == set(curves[0]) for steps in curves)
    changes = np.sign(np.concatenate([np.diff(steps) for steps in curves]))
    moves = changes[changes != 0]
    return are_shared or (len(moves) > 2 and abs(moves.mean()) >= 0.6)


def refuse_curves(rows: pd.DataFrame) -> None:
    """Whatever the columns are called, runs do not each score like the one before them, as steps do."""
    ranks = [own.dropna().rank() for _, own in rows.groupby("variant")["score"]]
    if all(len(own) >= _FEWEST_STEPS and own.nunique() > 2 and own.autocorr() > 0.85 for own in ranks):
        raise UserError(
            "each row scores like the one before it, as steps do, and steps are not runs. Name the column of steps "
            "with --step-column. If each row is a run after all, give it a seed, or name that with --seed-column"
        )


def one_score_for_each_run(rows: pd.DataFrame, step: Step, notes: list[str]) -> pd.DataFrame:
    """Each run keeps its first line."""
    runs = [own for _, own in rows.groupby(["variant", "task", "seed"], sort=False)]
    scores = [score_at(own.set_index("step")["score"], step, f"the run of line {own.index[0]}") for own in runs]
    notes.append(describe(step, [own.dropna(subset="score")["step"].max() for own in runs]))
    return pd.concat([own[:1] for own in runs]).assign(score=scores)
