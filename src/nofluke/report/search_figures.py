"""Figures of the searches: the score against each setting, and against the number of trials."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nofluke.config.ranges import Range
from nofluke.report import drawing
from nofluke.report.drawing import Named, logarithmic
from nofluke.report.searches import label
from nofluke.stats.results import Search, StudyResult, TrialResult

_MOST_SEARCHES = 14  # in one figure
_MOST_RATIO = 1000  # to the median, at which a loss that exploded is drawn, or it would flatten all the others


def search_figures(study: StudyResult) -> Named:
    searches, metric = study.searches[:_MOST_SEARCHES], study.tune_metric or study.metric
    ratio = study.scales[metric].ratio
    keys = {key: key.rpartition(".")[2] for search in searches for key in search.tuning.trials[0].setting}
    for name in dict.fromkeys(keys.values()):  # one variant's option may be another's training setting
        tried = [(place, search, key) for place, search in enumerate(searches) for key in keys if keys[key] == name]
        tried = [(place, search, key) for place, search, key in tried if key in search.tuning.trials[0].setting]
        yield f"tuning_{name}", _against_setting(name, tried, metric, ratio)
    if any(len(search.tuning.expected_best) > 1 for search in searches):
        yield "search_budget", _against_budget(searches, metric, ratio)
    for name, points in study.sweeps.items():
        if len(points[0].setting) == 1 and all(point.tuning for point in points):
            yield from _chosen_at_each_point(name, points)


def _against_setting(name: str, tried: list[tuple[int, Search, str]], metric: str, ratio: bool) -> Figure:
    labels = [label(search) for _, search, _ in tried]
    title = "Validation score of each trial. Larger marks had more replicates"
    axes = drawing.chart_with_legend(title, name, metric, [*labels, "chosen"])
    places = drawing.places([trial.setting[key] for _, search, key in tried for trial in search.tuning.trials])
    scores = [score for _, search, _ in tried for trial in search.tuning.trials if (score := _score(trial))]
    ceiling = _MOST_RATIO * np.median(scores) if ratio and scores else np.inf
    rings = []
    for (index, search, key), text in zip(tried, labels, strict=True):
        trials = [trial for trial in search.tuning.trials if _score(trial) is not None]
        points = [(places[str(trial.setting[key])], _score(trial)) for trial in trials]
        most = max((trial.replicates or 1 for trial in trials), default=1)
        sizes = [6 + 24 * (trial.replicates or 1) / most for trial in trials]
        x, y = np.array(points, dtype=float).reshape(-1, 2).T
        axes.scatter(x, y.clip(max=ceiling), sizes, label=text, alpha=0.7, linewidths=0, **drawing.series(index))
        rings += [point for point, trial in zip(points, trials, strict=True) if trial is search.tuning.best]
    if rings:
        axes.plot(*zip(*rings, strict=True), "o", color="black", fillstyle="none", markersize=10, label="chosen")
    if ratio:
        logarithmic(axes.yaxis)
    ranges = [Range.of(search.tuning.ranges[key]) for _, search, key in tried if key in search.tuning.ranges]
    if not ranges:
        drawing.mark_places(axes, places)
    elif any(searched.is_logarithmic for searched in ranges):
        logarithmic(axes.xaxis)
    return drawing.legend(axes)


def _score(trial: TrialResult) -> float | None:
    return trial.score.mean if trial.paired is None else trial.paired


def _against_budget(searches: list[Search], metric: str, ratio: bool) -> Figure:
    labels = list(map(label, searches))
    axes = drawing.chart_with_legend("Expected validation score of the best trial", "trials", metric, labels)
    for index, (search, text) in enumerate(zip(searches, labels, strict=True)):
        best = search.tuning.expected_best
        marked = [2**power - 1 for power in range(len(best).bit_length())]
        axes.plot(range(1, len(best) + 1), best, label=text, markevery=marked, **drawing.series(index))
    most = max(len(search.tuning.expected_best) for search in searches)
    ticks = [2**power for power in range(0, most.bit_length(), 1 + (most > 128))]
    axes.set_xscale("log")
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    if ratio:
        logarithmic(axes.yaxis)
    return drawing.legend(axes)


def _chosen_at_each_point(sweep: str, points: list[TrialResult]) -> Named:
    """Such as the best rate for each width."""
    (swept,) = points[0].setting
    chosen: list[dict[str, Any]] = [point.tuning.best.setting for point in points if point.tuning]
    across = drawing.places([point.setting[swept] for point in points])
    for key in (key for key in chosen[0] if all(key in setting for setting in chosen)):
        values, name = [setting[key] for setting in chosen], key.rpartition(".")[2]
        if drawing.are_numbers(values):
            axes = drawing.chart(f"The {name} chosen at each point of {sweep}", swept.rpartition(".")[2], name)
            line = sorted(zip(across.values(), values, strict=False))
            axes.plot(*zip(*line, strict=True), **drawing.series(0))
            drawing.mark_places(axes, across)
            logarithmic(axes.yaxis)
            yield f"chosen_{sweep}_{name}", drawing.figure_of(axes)
