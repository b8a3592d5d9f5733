"""Draw a study's figures."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from nofluke.data.no_data import NO_DATA
from nofluke.engine.datasets import Dataset
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.runs import Run
from nofluke.report import predictions
from nofluke.report.artifacts import Artifacts
from nofluke.report.drawing import STYLE, Named
from nofluke.report.figures import score_figures
from nofluke.stats.results import Results, StudyResult
from nofluke.studies.last_digit import figures as last_digit
from nofluke.studies.roots import figures as roots
from nofluke.studies.waves import figures as waves

_FIGURES = {"last_digit": last_digit.figures, "roots": roots.figures, "waves": waves.figures}
_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

LoadStudy = Callable[[StudyResult], tuple[Dataset, Mapping[str, Run]]]  # a study's rows and trained variants
Pictures = dict[str, dict[str, bytes]]  # by the figure's name, and then its format


def draw(
    figures: Callable[[Results, LoadStudy], Named], results: Results, load_study: LoadStudy, formats: Sequence[str]
) -> Pictures:
    """Draw figures in each format. Those of a suite's task have its name and a dot before their own."""
    parts = {"": results} | {f"{task}.": own for task, own in results.tasks.items()}
    pictures: Pictures = {}
    with (
        matplotlib.style.context(["default", STYLE]),  # not the user's own matplotlibrc
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("ignore", message="Glyph .* missing")  # the SVG keeps the text
        for prefix, part in parts.items():
            for name, figure in figures(part, load_study):
                pictures[prefix + name] = {kind: _saved(figure, kind) for kind in formats}
    return pictures


def _saved(figure: Figure, kind: str) -> bytes:
    saved = io.BytesIO()
    figure.savefig(saved, format=kind, metadata=_WITHOUT_DATE.get(kind))
    return saved.getvalue()


def of_scores(results: Results, load_study: LoadStudy) -> Named:
    return score_figures(
        results, {} if results.tasks else build_task(load_study(results.study)[0].about.data_config).test_sets()
    )


def of_predictions(results: Results, load_study: LoadStudy) -> Named:
    if results.tasks or results.study.task == NO_DATA:
        return iter(())
    study, (data, runs) = results.study, load_study(results.study)
    task = build_task(data.about.data_config)
    artifacts = Artifacts(study, task, data.metadata, cache(data.splits), lambda name, *key: runs[name].arrays(*key))
    of_sweeps = any(variant.sweep for variant in study.variants.values())  # which may have changed the task
    figures = predictions.figures if of_sweeps else _FIGURES.get(study.task, predictions.figures)
    return figures(artifacts)
