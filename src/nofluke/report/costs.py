"""The variants' sizes and training times, where they differ enough to explain a verdict."""

from collections.abc import Iterator

from nofluke.report import numbers
from nofluke.report.grammar import listing
from nofluke.stats.results import StudyResult

_MUCH_LARGER = 1.5
_MUCH_SLOWER = 2.0
_NOTICEABLE_SECONDS = 0.25  # over all of a variant's replicates


def columns(study: StudyResult) -> dict[str, list[str]]:
    """For the table of verdicts. Only results that were trained here have times."""
    variants = study.in_order.values()
    found = {}
    if len({study.replicates_of(name) for name in study.trained}) > 1:
        found["Replicates"] = [f"{study.replicates_of(name):,}" for name in study.in_order]
    if sizes_differ := _sizes_differ(study):
        found["Parameters"] = [f"{variant.parameters:,}" if variant.parameters else "" for variant in variants]
    if any(variant.seconds for variant in variants) and (sizes_differ or _times_differ(study)):
        found["Seconds a run"] = [numbers.seconds(variant.seconds) if variant.seconds else "" for variant in variants]
    return found


def larger_winners(study: StudyResult) -> Iterator[str]:
    """A sentence for each variant that lost to much larger ones."""
    sizes = {name: variant.parameters for name, variant in study.variants.items() if variant.parameters}
    winners: dict[str, list[str]] = {}
    for found in study.comparisons:
        winner, loser = (found.variant, found.against) if found.verdict == "better" else (found.against, found.variant)
        is_clear = found.family == "reference" and found.verdict in ("better", "worse")
        if is_clear and {winner, loser} <= sizes.keys() and sizes[winner] >= _MUCH_LARGER * sizes[loser]:
            winners.setdefault(winner, []).append(loser)
    by_losers: dict[tuple[str, ...], list[str]] = {}
    for winner, losers in winners.items():
        by_losers.setdefault(tuple(losers), []).append(winner)
    for smaller, larger in by_losers.items():
        ours, theirs = (listing([f"{name} has {sizes[name]:,}" for name in names]) for names in (larger, smaller))
        yield f"{ours} parameters, where {theirs}, so size may explain the difference."


def _sizes_differ(study: StudyResult) -> bool:
    sizes = [size for name in study.trained if (size := study.variants[name].parameters)]
    return bool(sizes) and max(sizes) >= _MUCH_LARGER * min(sizes)


def _times_differ(study: StudyResult) -> bool:
    times = {name: seconds for name in study.trained if (seconds := study.variants[name].seconds)}
    if not times:
        return False
    slowest, least = max(times, key=times.__getitem__), min(times.values())
    is_noticeable = (times[slowest] - least) * study.replicates_of(slowest) >= _NOTICEABLE_SECONDS
    return is_noticeable and times[slowest] >= _MUCH_SLOWER * least
