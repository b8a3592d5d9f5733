"""The figures that every study gets, from its scores alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nofluke.data.rows import Array
from nofluke.report import drawing, numbers, words
from nofluke.report.curve_figures import curve_figures
from nofluke.report.drawing import BLUE, GREEN, GREY, VERMILION, Named, figure_of, logarithmic
from nofluke.report.recipes import description, setting
from nofluke.report.search_figures import search_figures
from nofluke.stats.intervals import Effect, Estimate
from nofluke.stats.results import Results, SettingEffect, StudyResult

_VERDICTS = {"better": (BLUE, "^"), "worse": (VERMILION, "v"), "equivalent": (GREEN, "s")}
_MOST_ROWS = 40
Line = list[tuple[Any, Estimate]]


def score_figures(results: Results, test_sets: dict[str, dict[str, Any]]) -> Named:
    study = results.study
    for reference in study.references:
        if figure := effects(study, reference):
            yield "effects" if reference == study.references[0] else f"effects_{reference}", figure
    yield "replicates", replicates(results)
    yield from curve_figures(results)
    yield from search_figures(study)
    for name in study.sweeps:
        yield f"sweep_{name}", _sweep(study, name)
    for name, ablation in study.ablations.items():
        rows = _labelled(ablation.effects)
        if rows:
            yield f"ablation_{name}", _effects(f"What each setting of {name} does", study.metric, rows)
    if test_sets:
        yield "test_sets", by_test_set(study, test_sets)


def _labelled(found: list[SettingEffect]) -> dict[str, SettingEffect]:
    """An interaction goes by its settings' names alone, where that tells it from the others."""
    found = [each for each in found[:_MOST_ROWS] if each.effect is not None]
    names = [" × ".join(key.rpartition(".")[2] for key in each.changes) for each in found]
    return {
        name if len(each.changes) > 1 and names.count(name) == 1 else words.change(each): each
        for name, each in zip(names, found, strict=True)
    }


def effects(study: StudyResult, reference: str) -> Figure | None:
    found = [
        comparison
        for comparison in study.comparisons
        if (comparison.family, comparison.against) == ("reference", reference)
    ]
    found = [each for each in found if each.effect is not None]
    found.sort(key=lambda each: study.trained.index(each.variant))
    if not found:
        return None
    title = f"Against {reference}" + (", over seeds alone" if study.covers_seeds_alone else "")
    diverged = [name for name, variant in study.variants.items() if variant.diverged]
    return _effects(title, study.metric, {each.variant: each for each in found}, diverged)


def _effects(title: str, metric: str, rows: Mapping[str, Effect], diverged: Sequence[str] = ()) -> Figure:
    found = list(rows.values())
    scale, margin = found[0].scale, numbers.margin(found[0])
    x = f"{'ratio of' if scale.ratio else 'difference in'} {metric}"
    x += f"; shaded: within {margin}" if found[0].margin else ""
    axes = drawing.rows_chart(title, x, list(rows))
    shown: Any = np.exp if scale.ratio else np.asarray
    bound = scale.bound(found[0].margin)
    axes.axvspan(shown(-bound), shown(bound), color=GREEN, alpha=0.15, linewidth=0)
    axes.axvline(shown(0.0), color=GREY, linewidth=0.8, alpha=0.5)
    for row, each in enumerate(found):
        colour, marker = _VERDICTS.get(each.verdict, (GREY, "o"))
        interval = shown(np.array([each.low, each.effect, each.high], dtype=float))
        axes.plot(interval, [row] * 3, color=colour, linewidth=2, marker=marker, markersize=5, markevery=[1])
        drawing.label_row(axes, row, each.verdict, right=True, colour=colour)
    if scale.ratio:
        logarithmic(axes.xaxis)
    ends = shown(np.array([(effect.low, effect.effect, effect.high) for effect in found], dtype=float))
    if sound := [own for name, own in zip(rows, ends, strict=True) if name not in diverged]:
        spans = {row: (np.nanmin(own), np.nanmax(own)) for row, own in enumerate(ends)}
        drawing.focus(axes, [*np.concatenate(sound), shown(-bound), shown(bound)], spans)
    if scale.ratio:
        axes.xaxis.set_major_formatter("×{x:g}")
    return figure_of(axes)


def replicates(results: Results) -> Figure:
    study = results.study
    scale = study.scales[study.metric]
    axes = drawing.rows_chart(
        f"Each {'task' if study.tasks else 'replicate'}, with the mean and its 95% interval",
        f"{study.metric} ({words.direction(study)})" + "; grey: baselines" * (len(study.trained) < len(study.variants)),
        list(study.in_order),
    )
    floor = scale.floor if scale.ratio else -np.inf
    for row, (name, variant) in enumerate(study.in_order.items()):
        scores, mean = results.scores[name][study.metric], variant.estimates[study.metric]
        jitter = (np.arange(len(scores)) * 0.618 % 1 - 0.5) * 0.3
        axes.plot(scores.clip(floor), row + jitter, ".", color=GREY if variant.baseline else BLUE, alpha=0.45)
        if variant.diverged:
            axes.plot(scores[variant.diverged], row + jitter[variant.diverged], "x", color=VERMILION)
            drawing.label_row(axes, row, f"{len(variant.diverged)} diverged", right=True, colour=VERMILION)
        low, centre, high = _bounds([mean])[:, 0].clip(max(floor, scores.min()) if scale.ratio else floor)
        axes.plot([low, centre, high], [row] * 3, color="black", marker="|", markersize=9, markevery=[1])
    if scale.ratio:
        logarithmic(axes.xaxis)
    shown = {name: results.scores[name][study.metric].clip(floor) for name in study.in_order}
    spans = {row: (np.nanmin(own), np.nanmax(own)) for row, own in enumerate(shown.values()) if np.isfinite(own).any()}
    drawing.focus(axes, _worth_seeing(study, shown), spans)
    for row, variant in enumerate(study.in_order.values()):
        score, (left, right) = variant.estimates[study.metric].mean, axes.get_xlim()
        if score is not None and variant.baseline and not left <= max(score, floor) <= right:
            drawing.label_row(axes, row, f"at {numbers.notation([score], 3)(score)}", right=True, colour=GREY)
    return figure_of(axes)


def _worth_seeing(study: StudyResult, scores: dict[str, Array]) -> list[float]:
    """The trained variants' scores. Of a variant that diverged, only those that are a match for some other's."""
    sign = study.scales[study.metric].sign
    kept = np.concatenate([np.delete(scores[name], study.variants[name].diverged) for name in study.trained])
    sound = [scores[name] for name in study.trained if not study.variants[name].diverged]
    worst = np.fmin.reduce(sign * np.concatenate(sound)) if sound else -np.inf
    return kept[sign * kept >= worst].tolist()


def by_test_set(study: StudyResult, test_sets: dict[str, dict[str, Any]]) -> Figure:
    """Against the one setting that tells the sets apart, or else by their names."""
    metric = next(
        (study.metric.removeprefix(f"{name}_") for name in test_sets if study.metric.startswith(f"{name}_")),
        study.metric,
    )
    keys = {key for settings in test_sets.values() for key in settings}
    key = keys.pop() if len(keys) == 1 and all(test_sets.values()) else "test set"
    places = {f"{name}_{metric}": settings.get(key, name) for name, settings in test_sets.items()}
    if key in study.data or key == "test set":
        places = {metric: study.data.get(key, "test")} | places
    lines = {
        name: [(place, variant.estimates[column]) for column, place in places.items()]
        for name, variant in study.in_order.items()
    }
    axes = _lines(f"{metric} on each test set", key, metric, lines, ratio=study.scales[metric].ratio)
    return drawing.legend(axes)


def _sweep(study: StudyResult, name: str) -> Figure:
    """Against the first setting, with a line for each combination of the others."""
    lines: dict[str, Line] = defaultdict(list)
    for trial in study.sweeps[name]:
        (key, value), *others = trial.setting.items()
        lines[f"{name} {setting(dict(others))}".strip()].append((value, trial.score))
    title, ratio = f"Sweep {name} ({description(study, name)})", study.scales[study.metric].ratio
    return drawing.legend(_lines(title, key.rpartition(".")[2], study.metric, lines, ratio))


def _lines(title: str, x: str, y: str, lines: dict[str, Line], ratio: bool) -> Axes:
    axes = drawing.chart_with_legend(f"{title}, with 95% intervals", x, y, [*lines, "chosen"])
    places = drawing.places([place for line in lines.values() for place, _ in line])
    for index, (name, line) in enumerate(lines.items()):
        line = sorted(line, key=lambda point: places[str(point[0])])
        where, (low, mean, high) = (
            [places[str(place)] for place, _ in line],
            _bounds([each for _, each in line]),
        )
        style = drawing.series(index)
        axes.plot(where, mean, label=name, **style)
        axes.vlines(where, np.maximum(low, mean / 10) if ratio else low, high, color=style["color"], alpha=0.6)
    if ratio:
        logarithmic(axes.yaxis)
    drawing.mark_places(axes, places)
    return axes


def _bounds(estimates: Sequence[Estimate]) -> Any:
    """Rows of low, mean and high, with NaN for what is unknown."""
    return np.array([(estimate.low, estimate.mean, estimate.high) for estimate in estimates], dtype=float).T
