"""Errors in the predicted roots of the first replicate, beside those of sorted random guesses."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from nofluke.data.rows import Array
from nofluke.data.seeds import Seeds
from nofluke.report import drawing
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import Named
from nofluke.studies.roots.task import degrees, is_root, residuals, root_errors


def figures(artifacts: Artifacts) -> Named:
    rows, target = artifacts.rows(), artifacts.rows().targets
    guess = artifacts.task.baselines()["random_guess"](rows, rows, Seeds(artifacts.study.seed, 0).rng("guess"))
    predictions = {name: artifacts.predictions(name) for name in artifacts.variants} | {
        "random_guess": np.asarray(guess)
    }

    def over(measure: Callable[[Array, Array], Array]) -> dict[str, Array]:
        return {name: np.log10(np.abs(measure(each, target)).clip(1e-9)) for name, each in predictions.items()}

    yield "errors", _densities("Absolute error in each root", "log10 |error|", over(root_errors))
    yield "residuals", _densities("The polynomial at each predicted root", "log10 |p(root)|", over(residuals))
    if target.shape[-1] == 1:
        return

    degree = degrees(target)
    axes = drawing.chart_with_legend("Error by degree", "degree", "root_mae", list(predictions))
    for index, (name, each) in enumerate(predictions.items()):
        errors = [root_errors(each[degree == n], target[degree == n]).mean() for n in np.unique(degree)]
        axes.plot(np.unique(degree), errors, label=name, **drawing.series(index))
    drawing.logarithmic(axes.yaxis)
    yield "by_degree", drawing.legend(axes)

    panels = drawing.panels(
        "Flags at roots (blue) and at padding (orange)", "flag", "count", artifacts.variants, wide=True
    )
    for name, axes in panels.items():
        flags = np.nan_to_num(predictions[name][..., 1]).clip(-0.25, 1.25)
        for chosen, colour in ((is_root(target), drawing.BLUE), (~is_root(target), drawing.ORANGE)):
            axes.hist(
                flags[chosen],
                np.linspace(-0.275, 1.275, 32).tolist(),
                color=colour,
                log=True,
                histtype="stepfilled",
            )
        axes.axvline(0.5, color=drawing.GREY, linewidth=0.8)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    yield "flags", drawing.figure_of(panels)
    yield "counts", _count_tally(artifacts)


def _densities(title: str, x: str, values: dict[str, Array]) -> Figure:
    axes = drawing.chart_with_legend(title, x, "density", list(values))
    for index, (name, each) in enumerate(values.items()):
        counts, edges = np.histogram(each, 50, (-9, 1))
        density = counts / len(each) / np.diff(edges)
        axes.plot((edges[:-1] + edges[1:]) / 2, density, label=name, markevery=5, **drawing.series(index))
    axes.set_ylim(0, 1.5)  # an exact solver's errors all fall in the first bin
    return drawing.legend(axes)


def _count_tally(artifacts: Artifacts) -> Figure:
    title = "Predicted less true number of roots, over the test rows of all replicates"
    panels = drawing.panels(title, "off by", "polynomials", artifacts.variants, wide=True)
    for name, axes in panels.items():
        off = [
            degrees(artifacts.predictions(name, replicate=k)) - degrees(artifacts.rows(replicate=k).targets)
            for k in range(artifacts.study.replicates_of(name))
        ]
        values, counts = np.unique(np.concatenate(off), return_counts=True)
        axes.bar_label(axes.bar(values, counts, color=drawing.BLUE, log=True), fmt="{:,.0f}", fontsize=8)
        axes.set(xlim=(min(values.min(), -2) - 0.6, max(values.max(), 2) + 0.6), ylim=(0.5, counts.sum() * 5))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    return drawing.figure_of(panels)
