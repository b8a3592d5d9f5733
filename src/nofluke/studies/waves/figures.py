"""Free-running rollouts against the truth."""

import numpy as np

from nofluke.report import drawing
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import BLUE, GREY, VERMILION, Named


def figures(artifacts: Artifacts) -> Named:
    for name in artifacts.metadata.rollouts:
        rows = artifacts.rows(name)
        given, truth = rows.inputs[0, :, 0], rows.targets[0, :, 0]
        title = "One rollout of the first replicate (blue) against the truth (grey), from the dashed line on"
        panels = drawing.panels(title, "point", "value", artifacts.variants, wide=True)
        for variant, axes in panels.items():
            points = np.arange(1, len(given) + len(truth) + 1)
            axes.plot(points, [*given, *truth], color=GREY, linewidth=2.5, alpha=0.4)
            axes.plot(points, [*given, *artifacts.predictions(variant, name)[0, :, 0]], color=BLUE)
            axes.axvline(len(given), color=VERMILION, linestyle="--", linewidth=0.8)
            axes.set_ylim(-1.8, 1.8)
            if not np.isfinite(artifacts.predictions(variant, name)[0]).all():
                drawing.warn(axes, "diverged")
        yield name, drawing.figure_of(panels)
