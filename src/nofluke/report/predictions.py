"""Predicted against true, for numbers or for classes."""

import numpy as np
from matplotlib.figure import Figure

from nofluke.report import drawing
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import BLUE, GREY, Named

_MOST_POINTS = 250
_MOST_LABELS = 10


def figures(artifacts: Artifacts) -> Named:
    if artifacts.metadata.classes:
        yield "confusion", confusion(artifacts)
    else:
        yield "predicted", predicted_against_true(artifacts)


def predicted_against_true(artifacts: Artifacts) -> Figure:
    target = artifacts.metadata.target
    panels = drawing.panels(
        "Test predictions of the first replicate", f"true {target}", "predicted", artifacts.variants
    )
    for name, axes in panels.items():
        true, predicted = (each[:: -(-len(each) // _MOST_POINTS)] for each in artifacts.outcomes(name))
        room = np.ptp(true) / 4 or 1
        low, high = true.min() - room, true.max() + room
        if not np.isfinite(predicted).all():
            drawing.warn(axes, "diverged")
            continue
        if off := np.mean((predicted < low) | (predicted > high)):
            drawing.warn(axes, f"{max(off, 0.01):.0%} off the chart")
        axes.set_ylim(low, high)
        axes.plot([true.min(), true.max()], [true.min(), true.max()], color=GREY, linewidth=0.8)
        axes.plot(true, predicted, ".", color=BLUE, alpha=0.5, markersize=3)
    return drawing.figure_of(panels)


def confusion(artifacts: Artifacts) -> Figure:
    labels = artifacts.metadata.labels[:100]
    edges = np.arange(len(labels) + 1) - 0.5
    title = "How each true class is predicted in the first replicate: the stronger the colour, the more often"
    panels = drawing.panels(title, "predicted", "true", artifacts.variants)
    for name, axes in panels.items():
        targets, predicted = artifacts.outcomes(name)
        if not np.isfinite(predicted).all():
            drawing.warn(axes, "diverged")
            continue
        counts = np.histogram2d(targets, predicted, (edges, edges))[0]
        axes.imshow(counts / counts.sum(1, keepdims=True).clip(1), "Blues", vmin=0, vmax=1, aspect="auto")
        for (true, guess), count in np.ndenumerate(counts) if len(labels) <= 3 else ():
            colour = "white" if count > counts[true].sum() / 2 else "black"
            axes.text(guess, true, f"{count:.0f}", color=colour, ha="center", va="center", fontsize=8)
        if len(labels) <= _MOST_LABELS:
            axes.set_xticks(
                range(len(labels)), [drawing.short(label, 16 // len(labels)) for label in labels], fontsize=8
            )
            axes.set_yticks(range(len(labels)), [drawing.short(label, 7) for label in labels], fontsize=8)
    return drawing.figure_of(panels)
