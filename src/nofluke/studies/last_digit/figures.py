"""What one layer of sigmoids learns about the last digit."""

import numpy as np

from nofluke.report import drawing
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import BLUE, GREY, Named
from nofluke.report.predictions import confusion
from nofluke.studies.last_digit.task import encode

_SATURATED = 4.6  # beyond which a sigmoid is within 1% of 0 or 1


def figures(artifacts: Artifacts) -> Named:
    yield "confusion", confusion(artifacts)
    variants = {name: variant for name, variant in artifacts.study.variants.items() if variant.model == "sigmoid_layer"}
    if not variants:
        return
    weights = {name: artifacts.stored(name, "weights")["weight"] for name in variants}
    digits = artifacts.rows().inputs

    panels = drawing.panels(
        "Learnt weights of the first replicate, a line for each output", "position", "weight", list(variants)
    )
    for name, axes in panels.items():
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.plot(np.arange(1, digits.shape[1] + 1), weights[name].T, ".-", color=BLUE, alpha=0.7)
    yield "weights", drawing.figure_of(panels)

    title = "Pre-activations on the test rows; beyond the grey lines the sigmoid is saturated"
    panels = drawing.panels(title, "Ax", "share of outputs", list(variants))
    for name, axes in panels.items():
        inputs = encode(digits, variants[name].settings["options.encoding"])
        values = np.nan_to_num(inputs @ weights[name].T).ravel()
        counts, edges = np.histogram(values, 30)
        axes.stairs(counts / len(values), edges, color=BLUE, fill=True)
        for edge in (-_SATURATED, _SATURATED):
            axes.axvline(edge, color=GREY, linewidth=0.8)
    yield "preactivations", drawing.figure_of(panels)
