"""One answer from several tasks. Each task counts once, with its mean score."""

from typing import Any

import numpy as np

from nofluke.config.params import BASELINES, Claim
from nofluke.data.rows import Array
from nofluke.hashing import short_hash
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.intervals import Scale, estimate
from nofluke.stats.results import Results, ScoreTable, StudyResult, VariantResult
from nofluke.stats.sampling import INDEPENDENT

RANK = "mean_rank"


def across_tasks(
    name: str,
    question: str,
    tasks: dict[str, Results],
    margin: float,
    claims: dict[str, Claim],
    fingerprints: dict[str, str],
) -> Results:
    """Tasks with the same main metric are compared on it, and any others by the variants' ranks."""
    studies = [task.study for task in tasks.values()]
    first, scales, scores = studies[0], _shared_scales(studies), task_scores(tasks)
    metric = first.metric if {study.metric for study in studies} == {first.metric} and first.metric in scales else RANK
    margin = 0.0 if metric == RANK else margin
    censored = {(key, goal) for study in studies for key, own in study.variants.items() for goal in own.unreached}
    baselines = [key for key in scores if first.variants[key].baseline]
    comparisons = Comparisons(
        scores, scales, metric, margin, INDEPENDENT, baselines, first.references, claims, censored
    )
    bounds = first.bounds | {RANK: (1, len(scores))}
    variants = {
        key: VariantResult(
            **first.variants[key].model_dump(include={"model", "baseline", "required", "sweep", "point"}),
            fingerprint=fingerprints.get(key, ""),
            settings=_shared([study.variants[key].settings for study in studies]),
            estimates={column: estimate(values).within(*bounds[column]) for column, values in own.items()},
            geometric_mean=scales[metric].geometric_mean(own[metric]),
        )
        for key, own in scores.items()
    }
    study = StudyResult(
        **first.model_dump(include={"format", "seed", "references", "baselines"}),
        name=name,
        question=question,
        task="suite",
        data={"tasks": list(tasks)},
        data_digests=[short_hash(" ".join(study.data_digests).encode()) for study in studies],
        design="tasks",
        overlap=0.0,
        replicates=len(tasks),
        metric=metric,
        margin=margin,
        scales=scales,
        definitions={column: first.definitions.get(column, {}) for column in scales},
        versions=dict(sorted(pair for study in studies for pair in study.versions.items())),
        variants=variants,
        comparisons=comparisons.standard(),
        claims=comparisons.claimed(),
        sweeps={},
        ranking=comparisons.ranking,
        contenders=comparisons.contenders(),
        tasks={key: task.study for key, task in tasks.items()},
    )
    return Results(study=study, scores=scores, curves={}, tasks=tasks)


def task_scores(tasks: dict[str, Results]) -> ScoreTable:
    """Each variant's mean on each task, which for a ratio is a geometric one, and its rank there."""
    studies = [task.study for task in tasks.values()]
    shared = {*BASELINES, *set.intersection(*(set(study.baselines) for study in studies))}  # not one task's own
    names = [name for name, variant in studies[0].variants.items() if name in shared or not variant.baseline]
    scores: ScoreTable = {name: {} for name in names}
    for column in _shared_scales(studies):
        by_task = [_ranks(task, names) if column == RANK else _means(task, names, column) for task in tasks.values()]
        for name, own in zip(names, np.transpose(by_task), strict=True):
            scores[name][column] = own
    return scores


def _means(results: Results, names: list[str], column: str) -> Array:
    scale = results.study.scales[column]
    means = np.array([estimate(scale.transform(results.scores[name][column])).mean for name in names], dtype=float)
    return np.exp(means) if scale.ratio else means


def _ranks(results: Results, names: list[str]) -> Array:
    """From 1 for the best. Equal scores share their ranks."""
    metric = results.study.metric
    gains = results.study.scales[metric].sign * _means(results, names, metric)
    return (gains > gains[:, None]).sum(axis=1) + ((gains == gains[:, None]).sum(axis=1) + 1) / 2


def _shared_scales(studies: list[StudyResult]) -> dict[str, Scale]:
    """Each task's own floor has been applied to its mean."""
    scales = [{key: scale.model_copy(update={"floor": 0.0}) for key, scale in own.scales.items()} for own in studies]
    shared = {key: each for key, each in _shared(scales).items() if not key.startswith("train_")}
    return shared | {RANK: Scale(higher_is_better=False, ratio=False)}


def _shared(blocks: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in blocks[0].items() if all(block.get(key) == value for block in blocks)}
