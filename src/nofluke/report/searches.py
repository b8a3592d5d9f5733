"""What a search chose, in words."""

from collections.abc import Iterator

from nofluke.report.recipes import setting
from nofluke.stats.results import Search, StudyResult, Tuning

_MOST_CHOICES = 3
_MOST_POINTS = 12  # of a sweep, whose choices get a sentence each


def label(search: Search) -> str:
    return f"{search.variant} at {setting(search.point)}" if search.point else search.variant


def choice(tuning: Tuning) -> str:
    chosen = sorted((trial for trial in tuning.trials if trial.chosen), key=lambda trial: -trial.chosen)
    if len(chosen) == 1:
        return setting(chosen[0].setting)
    shown = [f"{setting(trial.setting)} in {trial.chosen}" for trial in chosen[:_MOST_CHOICES]]
    if others := sum(trial.chosen for trial in chosen[_MOST_CHOICES:]):
        shown.append(f"others in {others}")
    return "; ".join(shown) + " of the replicates"


def sentences(study: StudyResult) -> Iterator[str]:
    for task, own in study.tasks.items():
        yield from _choices(own, f"On {task}, ")
    yield from _choices(study)
    parts = [*study.tasks.values()] or [study]
    budgets = {name: len(own.trials()) or 1 for name, own in parts[0].variants.items() if not own.baseline}
    if len(set(budgets.values())) > 1:
        yield f"Tuning budgets differ, in trials: {', '.join(f'{name} {count}' for name, count in budgets.items())}."
    if any(search.tuning.is_raced for part in parts for search in part.searches):
        yield "Each search had replicates of its own. The verdicts hold for the settings that it chose."


def _choices(study: StudyResult, where: str = "") -> Iterator[str]:
    points = sum(bool(search.point) for search in study.searches)
    for search in study.searches:
        tuning = search.tuning
        if not search.point or points <= _MOST_POINTS:
            opening = f"{where}of" if where else "Of"
            yield f"{opening} {len(tuning.trials)} trials, {label(search)} chose {choice(tuning)}."
        if tuning.at_edge:
            edge = setting({key: tuning.best.setting[key] for key in tuning.at_edge})
            space = "range" if tuning.ranges.keys() & set(tuning.at_edge) else "grid"
            subject = where + label(search)
            yield f"{subject} did best at the edge of its {space} ({edge}), and may do better beyond it."
