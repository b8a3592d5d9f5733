"""What it would take to settle an inconclusive comparison."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Context
from math import expm1

from nofluke.config.params import MOST_REPLICATES
from nofluke.data.rows import Design
from nofluke.report import numbers
from nofluke.report.grammar import listing
from nofluke.stats.results import Comparison, StudyResult
from nofluke.stats.suites import RANK

_MOST_ROWS_FACTOR = 1000


def advice(group: Sequence[Comparison], design: Design, study: StudyResult | None) -> str:
    """For some variants against one rival. Scores from elsewhere have no study."""
    group = [found for found in group if found.censored or not is_tied(found)]
    censored = [found for found in group if found.censored]
    by_doubling = [found for found in group if found.advised]
    by_rerun = [found for found in group if not found.advised and 0 < (found.needed or 0) <= MOST_REPLICATES]
    short_of_rows = [found for found in group if found.needs_rows and not found.censored]
    beyond = [found for found in group if found not in [*censored, *by_doubling, *by_rerun, *short_of_rows]]

    def subject(part: Sequence[Comparison], whole: str = "that") -> str:
        return whole if len(part) == len(group) else listing([found.variant for found in part])

    sentences = []
    if by_doubling and study:
        sentences.append(f"To settle {subject(by_doubling, 'it')}, {_more_looks(by_doubling, study)}")
    if by_rerun:
        sentences.append(_rerun(by_rerun, design, named=len(group) > 1))
    if censored:
        names = listing([found.variant for found in censored])
        sentences.append(f"Some replicates never reached the goal, so {names} may need a longer training.")
    if short_of_rows:
        sentences.append(f"More replicates would not reliably settle {subject(short_of_rows)}.")
        sentences.append(_more_rows(short_of_rows))
    if beyond and design in ("resplit", "rolling"):
        sentences.append(f"More replicates would not reliably settle {subject(beyond)}, since the splits overlap.")
        sentences.append("It takes more data.")
    elif beyond:
        sentences.append(f"The difference is too small to settle {subject(beyond)}.")
    return " ".join([*sentences, *_margins([found for found in group if _looks_equal(found)])])


def is_tied(found: Comparison) -> bool:
    return found.won == 0.5 and found.effect == 0 and not found.high


def _more_looks(group: Sequence[Comparison], study: StudyResult) -> str:
    """The cost is that of giving each of the variants, and their rival, the replicates that it probably takes."""
    limit = max(found.advised or 0 for found in group)
    wanted = {found.variant: found.advised or 0 for found in group} | {group[0].against: limit}
    trained = [name for name in wanted if study.variants[name].fingerprint]
    further = {name: max(0, wanted[name] - study.replicates_of(name)) for name in trained}
    cost = f"up to {sum(further.values()):,} more runs"
    if seconds := sum(count * (study.variants[name].seconds or 0) for name, count in further.items()):
        cost += f", or about {numbers.seconds(seconds)} core-seconds"
    return f"set `max_replicates: {limit}`, which would probably be enough. That takes {cost}."


def _rerun(group: Sequence[Comparison], design: Design, named: bool) -> str:
    counts = listing([f"{found.needed:,}" + f" for {found.variant}" * named for found in group])
    if design == "tasks":
        return f"To settle it, run new tasks. The number of tasks needed is about {counts}."
    return f"To settle it, run again on a new seed. The number of replicates needed is about {counts}."


def _more_rows(group: Sequence[Comparison]) -> str:
    factors = [
        f"{found.rows_factor:,} times as many" + f" for {found.variant}" * (len(group) > 1)
        for found in group
        if found.rows_factor and found.rows_factor <= _MOST_ROWS_FACTOR
    ]
    return f"It takes more test rows: at least {listing(factors)}." if factors else "It takes more test rows."


def _looks_equal(found: Comparison) -> bool:
    """Whether zero lies in the middle half of its interval. A margin would not help to beat guessing."""
    if found.effect is None or found.low is None or found.high is None:
        return False
    takes_margin = not found.censored and found.family != "baselines" and found.metric != RANK
    return takes_margin and (abs(found.effect) <= (found.high - found.low) / 4 or found.stopped == "too_small")


def _margins(group: Sequence[Comparison]) -> Iterator[str]:
    if not group:
        return
    reach = max(abs(end) for found in group for end in found.gains)
    least = expm1(min(reach, 700)) if group[0].scale.ratio else reach
    margin = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(least))
    size = numbers.margin(group[0].model_copy(update={"margin": margin}))
    names = listing([*(found.variant for found in group), group[0].against])
    yield f"{names} look equal: if a difference of {size} would not matter, a `margin` of {margin:g} calls it a tie."
