"""The settings that a search tries."""

from itertools import product
from math import prod

from nofluke.config.params import Block
from nofluke.config.ranges import Space, value_at
from nofluke.errors import UserError

MOST_COMBINATIONS = 200
DEFAULT_TRIALS = 64
_POINTS = 2**13  # enough for the most trials, after repeats of whole numbers have been dropped


def combinations(grid: Space, advice: str = "") -> list[Block]:
    if (count := prod(map(len, grid.values()))) > MOST_COMBINATIONS:
        raise UserError(f"{count:,} combinations are over the limit of {MOST_COMBINATIONS}{advice}")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def settings_to_try(space: Space, trials: int | None, seed: int) -> list[Block]:
    """Every combination of lists, if the budget allows. Or else the first distinct points of a Sobol sequence."""
    if all(isinstance(values, list) for values in space.values()):
        if trials is None:
            return combinations(space, ". To try a sample of them, give the study a number of `trials`")
        if prod(map(len, space.values())) <= trials:
            return [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    from scipy.stats import qmc  # which takes half a second

    keys = sorted(space)  # so that the order in which they are written changes nothing
    found: dict[str, Block] = {}
    for point in qmc.Sobol(len(keys), rng=seed).random(_POINTS):
        shares = dict(zip(keys, point.tolist(), strict=True))
        setting = {key: value_at(values, shares[key]) for key, values in space.items()}
        found.setdefault(repr(setting), setting)
        if len(found) == (trials or DEFAULT_TRIALS):
            break
    return list(found.values())
