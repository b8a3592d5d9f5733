"""Curves over the replicates, and the steps that each replicate took to reach a goal."""

from collections.abc import Mapping, Sequence

import numpy as np

from nofluke.data.rows import VALIDATION, Array
from nofluke.stats.intervals import Scale
from nofluke.stats.results import Curve

_MOST_POINTS = 100  # of a loss curve
_MOST_LOGGED = 500  # points of a logged one
_OWN_COLUMNS = ("loss", "low", "high", "step", "epoch", "variant", "task")  # of curves.csv

Recorded = Mapping[str, Array]  # one replicate's "step", and its values at those steps


def curves(histories: Sequence[Recorded], scores: Sequence[Recorded]) -> dict[str, Curve]:
    """A replicate that stopped early stays at its last value, and one that diverged is left out."""
    kept = [place for place, history in enumerate(histories) if history and np.isfinite(history["loss"]).all()]
    if not kept:
        return {}
    longest = max((histories[place] for place in kept), key=lambda each: each["step"][-1])
    epoch = longest["step"][-1] / longest["epoch"][-1]
    steps = longest["step"]
    if len(steps) > _MOST_POINTS:
        steps = np.unique(steps[np.searchsorted(steps, np.linspace(0, steps[-1], _MOST_POINTS + 1)[1:])])
    found = {"loss": _curve(steps, epoch, [_mean_losses(histories[place], steps) for place in kept])}

    recorded = [scores[place] for place in kept if scores[place]]
    steps = max((each["step"] for each in recorded), key=len, default=steps)
    for name in recorded[0].keys() - {"step"} if recorded else ():
        rows, _, metric = name.partition("/")
        values = [_latest(each["step"], each[name], steps) for each in recorded]
        if rows != VALIDATION and (defined := [each for each in values if np.isfinite(each).all()]):
            found[curve_name(metric) if rows == "test" else f"{rows}_{metric}"] = _curve(steps, epoch, defined)
    return {name: found[name] for name in ["loss", *sorted(found)]}


def logged_curves(logs: Sequence[Recorded]) -> dict[str, Curve]:
    """Of `nofluke.log`. Between its own points and after its last, a replicate stays at its latest value."""
    found = {}
    for name in sorted({name for log in logs for name in log} - {"step"}):
        kept = [log for log in logs if name in log and not np.isinf(log[name]).any()]
        if not kept:
            continue
        steps = np.unique(np.concatenate([log["step"][~np.isnan(log[name])] for log in kept]))
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MOST_LOGGED).round().astype(int))]
        metric, values = name.partition("/")[2], [_latest(log["step"], log[name], steps) for log in kept]
        found["loss" if metric == "loss" else curve_name(metric)] = _curve(steps, 1.0, values)
    return found


def curve_name(column: str) -> str:
    return f"test_{column}" if column in _OWN_COLUMNS else column


def first_reached(recorded: Recorded, goal: Sequence[tuple[str, float, Scale]]) -> float:
    """The first step at which each named curve is at least as good as its value. Infinite if there is none."""
    if any(name not in recorded for name, _, _ in goal):
        return np.inf
    reached = np.ones(len(recorded["step"]), dtype=bool)
    for name, value, scale in goal:
        reached &= np.isfinite(recorded[name]) & (scale.sign * (recorded[name] - value) >= 0)
    return float(recorded["step"][reached.argmax()]) if reached.any() else np.inf


def _latest(steps: Array, values: Array, wanted: Array) -> Array:
    known = ~np.isnan(values) | np.isnan(values).all()
    return values[known][(np.searchsorted(steps[known], wanted, "right") - 1).clip(0)]


def _mean_losses(history: Recorded, steps: Array) -> Array:
    """Over the steps since the point before."""
    points, lengths = np.searchsorted(steps, history["step"]), np.diff(history["step"], prepend=0)
    totals, counts = (np.bincount(points, each, len(steps)) for each in (history["loss"] * lengths, lengths))
    latest = np.maximum.accumulate(np.where(counts > 0, np.arange(len(steps)), points[0]))
    return totals[latest] / counts[latest]


def _curve(steps: Array, epoch: float, values: list[Array]) -> Curve:
    low, median, high = np.percentile(values, [10, 50, 90], axis=0).tolist()
    return Curve(steps=steps.tolist(), epochs=(steps / epoch).tolist(), median=median, low=low, high=high)
