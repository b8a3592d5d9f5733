"""Lists of names, as a sentence has them."""

from collections.abc import Sequence


def listing(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
