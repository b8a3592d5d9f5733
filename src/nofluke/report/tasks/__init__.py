"""Figures of the predictions themselves. A task that is not listed gets the general ones."""

from nofluke.report.drawing import Named
from nofluke.report.evidence import Evidence
from nofluke.report.tasks import general, last_digit, roots, waves

_FIGURES = {"last_digit": last_digit.figures, "roots": roots.figures, "waves": waves.figures}


def task_figures(evidence: Evidence) -> Named:
    return _FIGURES.get(evidence.study.task, general.figures)(evidence)
