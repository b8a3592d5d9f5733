"""Race a variant's trials: what to train in each round, and the scores that decide."""

from collections.abc import Iterator, Sequence

import numpy as np

from nofluke.data.rows import Array
from nofluke.engine.evaluation.goals import next_point
from nofluke.engine.plan.specs import FIRST_RACED, RaceSpec, TrainSpec
from nofluke.engine.runs import Run
from nofluke.errors import UserError
from nofluke.stats.curves import first_reached
from nofluke.stats.intervals import Scale
from nofluke.stats.racing import Race, rungs
from nofluke.stats.results import rounded


def rounds(spec: TrainSpec, run: Run) -> Iterator[dict[int, range]]:
    """The replicates that each trial needs next. Each point of a sweep has its own race, and they run in step."""
    assert spec.race
    races = [Race(trials, rungs(len(trials), spec.race.replicates)) for trials in spec.points]
    while running := [race for race in races if not race.is_over]:
        yield {trial: raced_replicates(race.done, race.replicates) for race in running for trial in race.alive}
        for race in running:
            scores = raced_scores(spec, run, dict.fromkeys(race.alive, race.replicates))
            race.advance(np.array(scores), scale_of(spec.race, scores))
    yield {race.alive[0]: range(spec.replicates) for race in races}


def raced_replicates(start: int, stop: int) -> range:
    return range(FIRST_RACED + start, FIRST_RACED + stop)


def raced_scores(spec: TrainSpec, run: Run, counts: dict[int, int]) -> list[Array]:
    """For each trial, the scores of so many of the race's replicates. One that diverged is infinite."""
    assert spec.race
    replicates = {trial: raced_replicates(0, count) for trial, count in counts.items()}
    if spec.race.goal is None:
        return [np.array([_score(spec, run, trial, k) for k in own]) for trial, own in replicates.items()]
    goal = [(name, value, Scale(higher_is_better=higher, ratio=False)) for name, value, higher in spec.race.goal]
    horizon = max(next_point(spec, run, trial, k) for trial, own in replicates.items() for k in own)
    steps = ([first_reached(run.arrays(trial, k, "curves"), goal) for k in own] for trial, own in replicates.items())
    return [np.minimum(own, horizon).astype(float) for own in steps]


def scale_of(race: RaceSpec, scores: Sequence[Array]) -> Scale:
    """A loss such as a log-likelihood may be negative, and then has no ratio."""
    every = np.concatenate(scores)
    ratio = race.ratio and not (every < 0).any()
    return Scale(higher_is_better=race.higher_is_better, ratio=ratio, floor=race.floor).in_units_of(every)


def _score(spec: TrainSpec, run: Run, trial: int, replicate: int) -> float:
    assert spec.race
    scores = run.arrays(trial, replicate, "scores")
    if spec.race.metric not in scores:
        raise UserError(f"{spec.label} gives no score named {spec.race.metric}. It gives: {', '.join(sorted(scores))}")
    score = float(scores[spec.race.metric].mean())
    return rounded(score) if np.isfinite(score) else np.inf
