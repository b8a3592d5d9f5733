"""`report@<study>`: draw the figures, and write the pages around them."""

import warnings

import matplotlib.style
import numpy as np

from nofluke.config.evaluation import ReportUnit
from nofluke.config.imports import load
from nofluke.report import pages, tables
from nofluke.report.drawing import STYLE
from nofluke.report.evidence import Evidence
from nofluke.report.figures import score_figures
from nofluke.scoring.result_files import read_results
from nofluke.storage.files import REPORTS, RESULTS, publish, replacing, write_text


def run(unit: ReportUnit) -> None:
    unit.code.verify()
    results = read_results(unit.name)
    evidence = Evidence(results.study)
    pictures = {}
    with (
        replacing(REPORTS / unit.name) as report,
        replacing(RESULTS / unit.name / "plots") as plots,
        matplotlib.style.context(["default", STYLE]),  # not the user's own matplotlibrc
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the SVG keeps the text
        report.mkdir()
        plots.mkdir()
        for figures in (score_figures(results, evidence.task.test_sets()), load(evidence.task.figures)(evidence)):
            for name, figure in figures:
                figure.savefig(plots / f"{name}.png")
                figure.savefig(report / f"{name}.svg", metadata={"Date": None})
                pictures[name] = (report / f"{name}.svg").read_bytes()
        write_text(report / "report.html", pages.html(results, pictures))
        write_text(report / "table.tex", tables.summary(results.study).latex())
        unit.code.verify()
    publish(RESULTS / unit.name / "report.md", pages.markdown(results, pictures))
