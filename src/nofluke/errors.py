"""Errors that people can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A problem with the params, a file or the user's own code."""


class TrackingError(UserError):
    """MLflow failed. The results are safe in their files."""


class TrainApart(Exception):
    """A group's replicates would be trained one after another, so each should go to a core of its own."""


def unknown(kind: str, value: object, choices: Iterable[object]) -> UserError:
    """The error for a name that is not among `choices`, which it lists."""
    names = [str(choice) for choice in choices]
    closest = get_close_matches(str(value), names, n=1)
    initials = "".join(word[:1] for word in str(value).split("_"))  # as lr is for learning_rate
    closest = closest or [name for name in names if name == initials and len(name) > 1]
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return UserError(f"unknown {kind} {value!r}.{hint} Choose from: {', '.join(names) or '(there are none)'}")
