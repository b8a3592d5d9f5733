"""Draw a study's figures."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import matplotlib.style
import numpy as np

from nofluke.pipeline.storage.datasets import Data
from nofluke.pipeline.storage.runs import Trained
from nofluke.plan.catalog import build_task
from nofluke.report import predictions
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import STYLE, Named
from nofluke.report.figures import score_figures
from nofluke.stats.results import Results, StudyResult
from nofluke.studies.last_digit import figures as last_digit
from nofluke.studies.roots import figures as roots
from nofluke.studies.waves import figures as waves

_FIGURES = {"last_digit": last_digit.figures, "roots": roots.figures, "waves": waves.figures}

Behind = Callable[[StudyResult], tuple[Data, Mapping[str, Trained]]]  # a study's rows and trained variants
Pictures = dict[str, dict[str, bytes]]  # by the figure's name, and then its format


def draw(results: Results, behind: Behind, formats: Sequence[str]) -> Pictures:
    pictures: Pictures = {}
    with (
        matplotlib.style.context(["default", STYLE]),  # not the user's own matplotlibrc
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the SVG keeps the text
        for name, figure in _figures(results, behind):
            for kind in formats:
                saved = io.BytesIO()
                figure.savefig(saved, format=kind, metadata={"Date": None} if kind == "svg" else None)
                pictures.setdefault(name, {})[kind] = saved.getvalue()
    return pictures


def _figures(results: Results, behind: Behind) -> Named:
    if results.tasks:
        yield from score_figures(results, {})
        yield from (
            (f"{task}.{name}", each) for task, own in results.tasks.items() for name, each in _figures(own, behind)
        )
        return
    study, (data, runs) = results.study, behind(results.study)
    task = build_task(data.about.data_config)
    artifacts = Artifacts(study, task, data.metadata, cache(data.splits), lambda name, *key: runs[name].arrays(*key))
    of_sweeps = any(each.sweep for each in study.variants.values())  # which may have changed the task
    yield from score_figures(results, task.test_sets())
    yield from (predictions.figures if of_sweeps else _FIGURES.get(study.task, predictions.figures))(artifacts)
