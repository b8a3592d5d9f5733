"""How a later snapshot differs from an earlier one."""

import math
from itertools import zip_longest
from typing import Any

from nofluke.compiler.state.slots import EMPTY
from nofluke.compiler.state.snapshot import Focus, Snapshot


def first_difference(before: Snapshot, after: Snapshot) -> str | None:
    """The name of a Python value that differs."""
    if before.values == after.values:
        return None
    first = next(n for n, (a, b) in enumerate(zip_longest(before.values, after.values, fillvalue=EMPTY)) if a != b)
    return (after.names[first:] or before.names[first:])[0]


def changing_values(before: Snapshot, after: Snapshot) -> Focus:
    """The whole numbers, containers and texts in which the two differ."""

    def differ(ours: list[Any], theirs: list[Any]) -> bool:
        """The first is the outermost of its name, such as a list that gains another list at each step."""
        return ours != theirs if len(ours) == len(theirs) else type(ours[0]) is tuple and ours[0] != theirs[0]

    def differing(ours: dict[str, list[Any]], theirs: dict[str, list[Any]]) -> frozenset[str]:
        return frozenset(name for name in ours.keys() & theirs.keys() if differ(ours[name], theirs[name]))

    return Focus(differing(before.wholes, after.wholes), differing(before.sizes, after.sizes) - before.focus.read)


def changing_object(before: Snapshot, after: Snapshot) -> Focus:
    """The outermost attribute around their first difference that the step is not known to use."""
    pairs = enumerate(zip(before.values, after.values, strict=False))
    end = next((n for n, (ours, theirs) in pairs if ours != theirs), len(before.values))
    replaced = (
        start
        for start, old, new in zip(before.starts, before.objects, after.objects, strict=False)
        if old.value is not new.value and before.may_seal(old) and old.name not in before.focus.sealed
    )
    place = min(end, next(replaced, end))
    around, lowest = [], math.inf
    by_start = dict(zip(before.starts, before.objects, strict=True))
    for start in range(place, -1, -1) if place < len(before.values) else ():
        if before.depths[start] <= lowest and start in by_start:
            around.append(by_start[start])
        lowest = min(lowest, before.depths[start])
    unknown = [found.name for found in around if before.may_seal(found) and found.name not in before.focus.read]
    return Focus(sealed=frozenset(unknown[-1:]))
