"""`nofluke.log`: the curves that a `run` function records."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from nofluke.compiler.effects import side_effect
from nofluke.config.params import is_name
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.models.programs.program import as_numbers, score_name

Points = dict[int, dict[str, float]]  # by step, and then by name
_points: ContextVar[Points | None] = ContextVar("points", default=None)


def log(step: int, /, **scores: Any) -> None:
    """Record a point of this replicate's curves. Outside a study's `run` function it does nothing.

    Args:
        step: A whole number from 0, such as the epoch or the count of updates. `steps_until` is in these units.
        **scores: Numbers, or tensors that hold one.

    Example:
        nofluke.log(epoch, val_loss=evaluate(model))
    """
    if (points := _points.get()) is None:
        return
    side_effect("it calls `nofluke.log`")
    position = _number("the step", step)
    if position < 0 or not position.is_integer():
        raise UserError(f"nofluke.log: the step should be a whole number from 0, not {step!r}")
    for key, value in scores.items():
        name = score_name(key)
        if not is_name(name) or name.endswith(("_low", "_high")):
            raise UserError(f"nofluke.log: {key!r} should start with a letter, and not end in _low or _high")
        number = _number(name, value)
        points[int(position)][name] = np.inf if np.isnan(number) else number  # NaN marks a step without a value


@contextmanager
def recording() -> Iterator[Points]:
    points: Points = defaultdict(dict)
    token = _points.set(points)
    try:
        yield points
    finally:
        _points.reset(token)


def as_arrays(points: Points) -> dict[str, Array]:
    """As a variant's curves are stored: "step", and `<set>/<name>` for the values at those steps."""
    steps = sorted(points)
    names = sorted({name for values in points.values() for name in values})
    curves = {f"test/{name}": np.array([points[step].get(name, np.nan) for step in steps]) for name in names}
    return curves | {"step": np.array(steps, dtype=np.int64)} if steps else {}


def _number(name: str, value: Any) -> float:
    numbers = as_numbers(value)
    if numbers is None or numbers.ndim:
        raise UserError(f"nofluke.log: {name} should be one number, not a {type(value).__name__}")
    return float(numbers)
