"""The training loss and the scores, against the step."""

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nofluke.report import drawing
from nofluke.report.drawing import BLUE, ORANGE, Named, figure_of, logarithmic
from nofluke.stats.curves import curve_name
from nofluke.stats.results import Curve, Results, VariantResult


def curve_figures(results: Results) -> Named:
    if _with_a_loss(results):
        yield "loss", loss_curves(results)
    drawn = {name for curves in results.curves.values() for name in curves}
    scored = [column for column in results.study.scales if curve_name(column) in drawn]
    for column in [*scored, *sorted(drawn - {"loss", *map(curve_name, scored)})]:
        recorded = [each for each in results.study.in_order if curve_name(column) in results.curves.get(each, {})]
        if not column.startswith("train_") or curve_name(column.removeprefix("train_")) not in drawn:
            yield f"curve_{column}", score_curves(results, recorded, column)


def score_curves(results: Results, variants: list[str], column: str) -> Figure:
    with_training = any(f"train_{column}" in results.curves[variant] for variant in variants)
    rows = " on test rows (blue) and training rows (orange)" * with_training
    title = f"{column}{rows}: the median replicate, and the 10th to 90th percentile"
    panels = drawing.panels(title, "step", column, variants, wide=len(variants) <= 3)
    for variant, axes in panels.items():
        for key, colour in ((f"train_{column}", ORANGE), (curve_name(column), BLUE)):
            if curve := results.curves[variant].get(key):
                _draw(axes, curve, colour)
    scale = results.study.scales.get(column)
    if scale and scale.ratio and min(axes.dataLim.y0 for axes in panels.values()) > 0:
        _logarithmic(panels.values())
    return figure_of(panels)


def loss_curves(results: Results) -> Figure:
    """Only variants that minimise the same loss, on targets in the same units, share their axes."""
    variants, names = results.study.variants, _with_a_loss(results)
    losses = {name: _loss_of(variants[name]) for name in names}
    title = "Training loss: the median replicate, and the 10th to 90th percentile"
    panels = drawing.panels(title, "step", "loss", names, scales=losses)
    for name, axes in panels.items():
        axes.set_ylabel(drawing.short(losses[name][0].rpartition(":")[2], 18))
        if "loss" in results.curves.get(name, {}):
            _draw(axes, results.curves[name]["loss"], BLUE)
        if diverged := variants[name].diverged:
            drawing.warn(axes, f"{len(diverged)} diverged")
    for loss in set(losses.values()):
        drawn = {
            name: axes
            for name, axes in panels.items()
            if losses[name] == loss and "loss" in results.curves.get(name, {})
        }
        if drawn and min(min(results.curves[name]["loss"].low) for name in drawn) > 0:
            _logarithmic(drawn.values())
    return figure_of(panels)


def _with_a_loss(results: Results) -> list[str]:
    """The variants that have a curve, or would have had one but for diverging."""
    variants = results.study.in_order
    return [
        name
        for name, variant in variants.items()
        if "loss" in results.curves.get(name, {}) or (variant.diverged and variant.steps)
    ]


def _loss_of(variant: VariantResult) -> tuple[str, str]:
    """Its name, and what else decides its values."""
    loss, settings = variant.settings.get("training.loss"), variant.settings
    own = None if loss else (variant.model, settings.get("training.optimizer"))
    return str(loss or "its own loss"), str((own, settings.get("prepare.targets")))


def _logarithmic(sharing: Iterable[Axes]) -> None:
    """The panel with the widest range decides for all that share its axis."""
    logarithmic(max(sharing, key=lambda axes: axes.dataLim.y1 / axes.dataLim.y0).yaxis)


def _draw(axes: Axes, curve: Curve, colour: str) -> None:
    axes.fill_between(curve.steps, curve.low, curve.high, color=colour, alpha=0.25, linewidth=0)
    axes.plot(curve.steps, curve.median, color=colour, marker="." if len(curve.steps) < 12 else None)
