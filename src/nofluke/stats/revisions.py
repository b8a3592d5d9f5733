"""Compare each changed variant with itself at another revision."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from nofluke.config.params import BASELINES
from nofluke.data.no_data import NO_DATA
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.stats.intervals import compare
from nofluke.stats.results import ClaimResult, Comparison, Results, StudyResult


def changes(now: Results, base: Results, revision: str) -> list[Comparison]:
    """Paired on the replicates that both have. Refuses when the rows or the metric differ."""
    study, was = now.study, base.study
    if now.tasks and base.tasks:
        shared_tasks = [task for task in now.tasks if task in base.tasks]
        return [
            change
            for task in shared_tasks
            for change in changes(now.tasks[task], base.tasks[task], f"{revision} on {task}")
        ]
    metric, shared = study.metric, min(study.replicates, was.replicates)
    if not _same_rows(now, base, shared):
        source = "seed" if study.task == NO_DATA else "data"
        raise UserError(f"{study.name}: the {source} differs from that of {revision}, so the scores cannot be paired")
    if metric != was.metric:
        raise UserError(f"{study.name}: the main metric is {metric}, but for {revision} it was {was.metric}")
    built_in = BASELINES if study.task != NO_DATA else ()
    if _definition(study) != _definition(was) or any(_differs(now, base, name) for name in built_in):
        raise UserError(f"{study.name}: {metric} is computed otherwise than for {revision}")

    changed = [
        name
        for name, variant in study.variants.items()
        if name in was.variants and variant.fingerprint != was.variants[name].fingerprint and _differs(now, base, name)
    ]
    margin = min(study.margin, was.margin)  # a change cannot loosen its own gate
    comparisons, intervals = [], len(changed) * _looks(study, was)
    for name in changed:
        ours, theirs = _paired(now, base, name)
        left_out = _left_out(study, was, name)
        effect = compare(ours, theirs, study.scales[metric], margin, intervals, study.dependence, left_out=left_out)
        comparisons.append(Comparison(**dict(effect), variant=name, against=revision, metric=metric, family="revision"))
    return comparisons


def _left_out(study: StudyResult, was: StudyResult, name: str) -> Array | None:
    ours, theirs = (np.array(revision.variants[name].left_out) for revision in (study, was))
    return ours - theirs if ours.size and ours.shape == theirs.shape else None


def _definition(study: StudyResult) -> tuple[object, ...]:
    scale = study.scales[study.metric]
    return study.definitions[study.metric], scale.higher_is_better, scale.ratio


def _same_rows(now: Results, base: Results, shared: int) -> bool:
    study, was = now.study, base.study
    if NO_DATA in (study.task, was.task):
        return (study.task, study.seed) == (was.task, was.seed)
    if study.format == was.format:
        return study.data_digests[:shared] == was.data_digests[:shared]
    # Format 1 hashed files, not values. The baselines, which are compared next, still show other targets or splits.
    return (study.task, study.data, study.seed) == (was.task, was.data, was.seed)


def _looks(study: StudyResult, was: StudyResult) -> int:
    """How many numbers of replicates a variant could have had in common with itself."""
    ours, theirs = (revision.looks or [revision.replicates] for revision in (study, was))
    return len({min(counts) for counts in product(ours, theirs)})


def _paired(now: Results, base: Results, name: str) -> tuple[Array, Array]:
    ours, theirs = (revision.scores[name][now.study.metric] for revision in (now, base))
    return ours[: len(theirs)], theirs[: len(ours)]


def _differs(now: Results, base: Results, name: str) -> bool:
    return not np.allclose(*_paired(now, base, name), rtol=1e-5, atol=0, equal_nan=True)


class Loss(NamedTuple):
    what: str
    required: bool


def losses(was: StudyResult, now: StudyResult | None) -> Iterator[Loss]:
    """Each variant, claim and requirement that a study no longer has. A claim that says something else is another."""
    variants, claims = (now.variants, {claim.name: claim for claim in now.claims}) if now else ({}, {})
    for name, variant in was.variants.items():
        if name not in variants and not variant.baseline:
            yield Loss(f"the {'required ' * variant.required}variant {name}", variant.required)
        elif variant.required and not variants[name].required:
            yield Loss(f"the `required` of variant {name}", True)
    for name in set(was.baselines) - set(now.baselines) if now else ():
        yield Loss(f"the baseline {name}", any(variant.required for variant in was.variants.values()))
    for name in was.tasks.keys() - (now.tasks.keys() if now else set()):
        yield Loss(f"the task {name}", False)
    for name in was.sweeps.keys() - ({*now.sweeps, *variants} if now else set()):
        yield Loss(f"the sweep {name}", False)
    for claim in was.claims:
        if claim.name not in claims or _statement(claims[claim.name]) != _statement(claim):
            yield Loss(f"the {'required ' * claim.claim.required}claim {claim.name}", claim.claim.required)
        elif claim.claim.required and not claims[claim.name].claim.required:
            yield Loss(f"the `required` of claim {claim.name}", True)


def _statement(result: ClaimResult) -> tuple[object, ...]:
    claim = result.claim
    return claim.variant, claim.relation, claim.against, result.comparison.metric, claim.margin
