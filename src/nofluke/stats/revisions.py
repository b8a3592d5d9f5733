"""Compare each changed variant with itself at another revision."""

import numpy as np

from nofluke.config.params import BASELINES
from nofluke.errors import UserError
from nofluke.stats.intervals import compare
from nofluke.stats.results import Comparison, Results


def changes(now: Results, base: Results, revision: str) -> list[Comparison]:
    """Paired on the replicates that both have. Refuses when the rows or the metric differ."""
    study, was = now.study, base.study
    metric, shared = study.metric, min(study.replicates, was.replicates)
    if study.data_digests[:shared] != was.data_digests[:shared]:
        raise UserError(f"{study.name}: the data differs from that at {revision}, so the scores cannot be paired")
    if metric != was.metric:
        raise UserError(f"{study.name}: the main metric is {metric}, but at {revision} it was {was.metric}")
    if (study.definitions[metric], study.scales[metric]) != (
        was.definitions[metric],
        was.scales[metric],
    ) or any(_differs(now, base, name, shared) for name in BASELINES):
        raise UserError(f"{study.name}: {metric} is computed otherwise than at {revision}")

    changed = [
        name
        for name, variant in study.variants.items()
        if name in was.variants
        and variant.fingerprint != was.variants[name].fingerprint
        and _differs(now, base, name, shared)
    ]
    margin = min(study.margin, was.margin)  # a change cannot loosen its own gate
    comparisons = []
    for name in changed:
        ours, theirs = (each.scores[name][metric][:shared] for each in (now, base))
        effect = compare(ours, theirs, study.scales[metric], margin, len(changed), study.overlap)
        comparisons.append(Comparison(**dict(effect), variant=name, against=revision, metric=metric, family="revision"))
    return comparisons


def _differs(now: Results, base: Results, name: str, shared: int) -> bool:
    ours, theirs = (each.scores[name][now.study.metric][:shared] for each in (now, base))
    return not np.allclose(ours, theirs, rtol=1e-5, atol=0, equal_nan=True)
