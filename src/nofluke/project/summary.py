"""What the terminal shows when a study is done."""

from nofluke.config.folders import REPORTS, RESULTS
from nofluke.console import say
from nofluke.errors import UserError
from nofluke.project.storage.results import committed_results, read_results
from nofluke.project.storage.timings import recorded_seconds
from nofluke.report import numbers, terminal
from nofluke.stats.revisions import changes


def show_study(name: str) -> None:
    results = read_results(name)
    results.study.note_seconds(lambda study, variant: recorded_seconds(study.training_of(variant)))
    terminal.show_verdicts(results.study)
    try:
        base = committed_results(name, "HEAD")
        for each in changes(results, base, "its committed scores") if base else []:
            say(f"{each.variant} against {each.against}: {each.verdict}, {numbers.effect(each)}", "bold")
    except UserError as error:
        say(f"Not compared with the committed scores. {error}", "dim")


def show_outputs(name: str) -> None:
    say(f"Report: {REPORTS / name / 'report.html'}. Scores and verdicts: {RESULTS / name}. MLflow: nofluke ui\n", "dim")
