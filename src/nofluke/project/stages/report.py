"""`report@<study>`: draw the figures, and write the pages around them."""

from nofluke.config.folders import REPORTS, RESULTS
from nofluke.engine.pictures import draw, of_predictions, of_scores
from nofluke.engine.workers.processes import BackgroundProcess
from nofluke.project.plan import ReportStage
from nofluke.project.scored import scored_runs
from nofluke.project.staleness import require_unchanged
from nofluke.project.storage.files import write_text
from nofluke.project.storage.ownership import write_output, writing
from nofluke.project.storage.results import read_results, results_digest
from nofluke.report import latex, pages

_FORMATS = ("png", "svg")


def run(spec: ReportStage) -> None:
    require_unchanged(spec.code)
    results = read_results(spec.name)
    with BackgroundProcess() as first, BackgroundProcess() as second:  # either may import the user's task
        scores = first.submit(draw, of_scores, results, scored_runs, _FORMATS)
        predictions = second.submit(draw, of_predictions, results, scored_runs, _FORMATS)
        pictures = scores.result() | predictions.result()
    with writing(REPORTS / spec.name) as report, writing(RESULTS / spec.name / "plots") as plots:
        for folder, kind in ((plots, "png"), (report, "svg")):
            folder.mkdir()
            for name, formats in pictures.items():
                (folder / f"{name}.{kind}").write_bytes(formats[kind])
        svgs = {name: formats["svg"] for name, formats in pictures.items()}
        write_text(report / "report.html", pages.html(results, svgs, results_digest(spec.name)))
        write_text(report / "table.tex", latex.main_table(results.study))
        require_unchanged(spec.code)
    write_output(RESULTS / spec.name / "report.md", pages.markdown(results, pictures))
