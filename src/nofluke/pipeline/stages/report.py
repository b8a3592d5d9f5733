"""`report@<study>`: draw the figures, and write the pages around them."""

import warnings
from functools import cache

import matplotlib.style
import numpy as np

from nofluke.config.folders import DATA, REPORTS, RESULTS
from nofluke.pipeline.staleness import require_unchanged
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.files import write_text
from nofluke.pipeline.storage.ownership import write_output, writing
from nofluke.pipeline.storage.results import read_results, results_digest
from nofluke.pipeline.storage.runs import Run, run_folder
from nofluke.plan.catalog import build_task
from nofluke.plan.specs import ReportSpec
from nofluke.report import pages, predictions, tables
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import STYLE
from nofluke.report.figures import score_figures
from nofluke.stats.results import StudyResult
from nofluke.studies.last_digit import figures as last_digit
from nofluke.studies.roots import figures as roots
from nofluke.studies.waves import figures as waves

_FIGURES = {"last_digit": last_digit.figures, "roots": roots.figures, "waves": waves.figures}


def run(spec: ReportSpec) -> None:
    require_unchanged(spec.code)
    results = read_results(spec.name)
    artifacts = _artifacts(results.study)
    own_figures = _FIGURES.get(results.study.task, predictions.figures)
    pictures = {}
    with (
        writing(REPORTS / spec.name) as report,
        writing(RESULTS / spec.name / "plots") as plots,
        matplotlib.style.context(["default", STYLE]),  # not the user's own matplotlibrc
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the SVG keeps the text
        report.mkdir()
        plots.mkdir()
        for figures in (score_figures(results, artifacts.task.test_sets()), own_figures(artifacts)):
            for name, figure in figures:
                figure.savefig(plots / f"{name}.png")
                figure.savefig(report / f"{name}.svg", metadata={"Date": None})
                pictures[name] = (report / f"{name}.svg").read_bytes()
        write_text(report / "report.html", pages.html(results, pictures, results_digest(spec.name)))
        write_text(report / "table.tex", tables.summary(results.study).latex())
        require_unchanged(spec.code)
    write_output(RESULTS / spec.name / "report.md", pages.markdown(results, pictures))


def _artifacts(study: StudyResult) -> Artifacts:
    dataset, run_of = Dataset(DATA / study.name), cache(lambda variant: Run(run_folder(study.name, variant)))
    task = build_task(dataset.about.data_config)
    return Artifacts(study, task, dataset.metadata, cache(dataset.splits), lambda name, *key: run_of(name).arrays(*key))
