"""What each setting of a sweep does, alone and together with another."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from nofluke.config.params import distinct
from nofluke.data.rows import Array
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.intervals import Scale, compare
from nofluke.stats.looks import ONE_LOOK, Looks
from nofluke.stats.results import Ablation, SettingEffect
from nofluke.stats.sampling import Dependence


def ablation(
    settings: list[dict[str, Any]],
    scores: list[Array],
    scale: Scale,
    margin: float,
    dependence: Dependence,
    left_out: Sequence[Array] = (),
    looks: Looks = ONE_LOOK,
) -> Ablation:
    """`settings` lists every combination, and `scores` their replicates' scores.

    Each effect is worked out within each replicate, averaged over the other settings, so that it is a paired
    comparison. The main effects and the interactions are corrected as one family.
    """
    table = {str(place): {"score": own} for place, own in enumerate(scores)}
    without_blocks = {str(place): {"score": own} for place, own in enumerate(left_out)}
    scales = {"score": scale}
    comparisons = Comparisons(table, scales, "score", margin, dependence, [], [], {}, (), without_blocks, looks)
    unfloored, by_block = scale.model_copy(update={"floor": 0.0}), scale.transform_left_out(np.array(left_out))
    values, contrasts = scale.transform(np.array(scores)), _contrasts(settings)
    effects, intervals = [], len(contrasts) * len(looks.counts)
    for changes, weights in contrasts:
        contrast = weights @ values
        ours, theirs = (np.exp(contrast), np.ones_like(contrast)) if scale.ratio else (contrast, 0 * contrast)
        of_rows = np.tensordot(weights, by_block, 1) if left_out else None
        effect = compare(ours, theirs, unfloored, margin, intervals, dependence, left_out=of_rows)
        looks.follow_up(effect, len(contrast), len(contrasts))
        effects.append(SettingEffect(**dict(effect), changes=changes))
    ranking, contenders = ([int(name) for name in each] for each in (comparisons.ranking, comparisons.contenders()))
    return Ablation(ranking=ranking, contenders=contenders, effects=effects)


def _contrasts(settings: list[dict[str, Any]]) -> list[tuple[dict[str, list[Any]], Array]]:
    """Each change of one or two settings from their first values, with the weight that it gives each combination."""
    first, changes = settings[0], {}
    for key in first:
        tried = [each[key] for each in settings]
        others = distinct(tried)[1:]
        changes[key] = [
            (value, np.array([(each == value) - (each == first[key]) for each in tried])) for value in others
        ]
    contrasts = []
    for keys in [*combinations(first, 1), *combinations(first, 2)]:
        for chosen in product(*(changes[key] for key in keys)):
            signs = np.prod([own for _, own in chosen], axis=0)
            named = {key: [first[key], value] for key, (value, _) in zip(keys, chosen, strict=True)}
            contrasts.append((named, signs * 2 ** len(keys) / np.count_nonzero(signs)))
    return contrasts
