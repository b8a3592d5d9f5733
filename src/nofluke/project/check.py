"""`nofluke check`: the gate for CI. It reads what is in git, and trains nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from nofluke.config.params import read_params
from nofluke.console import say
from nofluke.errors import UserError
from nofluke.project.plan import make_plan
from nofluke.project.staleness import why_results_are_stale
from nofluke.project.storage.dvc_files import locked_stages
from nofluke.project.storage.git import commit_of
from nofluke.project.storage.results import committed_results, committed_studies, read_results
from nofluke.report import numbers, tables, words
from nofluke.report.grammar import listing
from nofluke.report.pages import verdicts_markdown
from nofluke.report.terminal import show
from nofluke.stats.results import Comparison, StudyResult
from nofluke.stats.revisions import changes, losses


class Exit(IntEnum):
    """Bad input exits with 2. Where there are several faults, the first of these is given."""

    STALE = 3
    FAILED = 1
    INCONCLUSIVE = 4


@dataclass(frozen=True)
class Fault:
    exit: Exit
    cause: str


def check(study: str | None, base: str | None, require: str, summary: Path | None) -> int:
    params = read_params()
    chosen, plan, locked = params.studies_named(study), make_plan(params), locked_stages() or {}
    if base is not None and not commit_of(base):
        raise UserError(f"git knows no revision {base!r} here. A shallow clone has to fetch it first.")
    faults, pages, changed = list[Fault](), list[str](), list[Comparison]()
    compared = False
    for name in chosen:
        study_stages = plan[name]
        decisive = [study_stages.data, *study_stages.train, study_stages.evaluate, study_stages.report]
        if stale := why_results_are_stale(decisive, locked):
            faults.append(Fault(Exit.STALE, f"{name} is stale: {stale}. Run `nofluke run {name}` and commit."))
            continue
        results = read_results(name)
        faults += _unmet(results.study)
        pages.append(verdicts_markdown(results.study))
        was = committed_results(name, base) if base else None
        if base and (new := results.study.variants.keys() - (was.study.variants if was else {})):
            say(f"{name}: nothing at {base} to compare with for {listing(sorted(new))}.")
        if base and was:
            compared = True
            faults += _report_losses(was.study, results.study, base)
            changed += changes(results, was, base)
            say(f"{name}: {words.scope(was.study if was.study.covers_seeds_alone else results.study)}")
    for name in committed_studies(base) if base and study is None else []:
        if base and name not in plan and (was := committed_results(name, base)):
            faults += _report_losses(was.study, None, base)
    if study is None:
        gone = [name.partition("@")[2] for name in locked if name.startswith("evaluate@")]
        faults += [
            Fault(Exit.STALE, f"{name} has results but is no longer a study") for name in gone if name not in plan
        ]
    if base and not compared:
        faults.append(Fault(Exit.INCONCLUSIVE, f"there are no results to compare with those at {base}"))
    elif base:
        faults += _against_base(changed, base, require)
        if changed:
            show(tables.comparisons(changed))
            pages.insert(0, f"## Changed variants\n\n{tables.comparisons(changed).markdown()}")

    lines = [f"Failed: {fault.cause}" for fault in faults] or [f"Passed: {listing(chosen)}."]
    for line in lines:
        say(line)
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            file.write(
                "\n".join(["# nofluke check\n", *(f"- {tables.markdown_text(line)}" for line in lines), "", *pages])
            )
    return next((code for code in Exit if any(fault.exit == code for fault in faults)), 0)


def _unmet(study: StudyResult) -> Iterator[Fault]:
    for claim in study.claims:
        if claim.claim.required and claim.outcome != "holds":
            cause = f"the required claim {claim.name} ({words.statement(claim)}) is {claim.outcome}"
            yield Fault(Exit.FAILED, f"{study.name}: {cause}")
    for on_task in study.tasks.values() or [study]:
        for name, variant in on_task.variants.items():
            if variant.required and not on_task.beats_guessing(name):
                yield Fault(Exit.FAILED, f"{on_task.name}: the required variant {name} does not clearly beat guessing")


def _report_losses(was: StudyResult, now: StudyResult | None, base: str) -> Iterator[Fault]:
    for loss in losses(was, now):
        if loss.required:
            yield Fault(Exit.FAILED, f"{was.name}: {loss.what} has gone since {base}")
        else:
            say(f"{was.name}: {loss.what} has gone since {base}.")


def _against_base(changed: list[Comparison], base: str, require: str) -> Iterator[Fault]:
    if not changed:
        say(f"No variant's scores have changed since {base}.")
        if require == "better":
            yield Fault(Exit.FAILED, f"nothing is better than at {base}")
    for change in changed:
        if change.verdict == "better" or (require == "no_worse" and change.no_worse):
            continue
        unsettled = change.verdict in ("inconclusive", "no_verdict")
        cause = f"{change.variant} is not shown to be {require.replace('_', ' ')} than at {base}"
        yield Fault(
            Exit.INCONCLUSIVE if unsettled else Exit.FAILED, f"{cause}: {change.verdict}, {numbers.effect(change)}"
        )
