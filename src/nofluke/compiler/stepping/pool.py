"""The verdicts of this process, so that replicates and trials record a step once between them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from nofluke.compiler.errors import CannotCompile, TooLong
from nofluke.compiler.record.call import Call
from nofluke.compiler.record.recording import record
from nofluke.compiler.record.verdicts import Recording, Verdict
from nofluke.compiler.state.code import is_users
from nofluke.compiler.state.snapshot import Focus

_MOST_KEPT = 8  # for one key


@lru_cache(maxsize=256)
def verdicts_for(key: Any) -> list[Verdict]:
    return []


def outcomes(key: Any, call: Call) -> Iterator[Recording | Focus | CannotCompile]:
    """What recording the call may give, ending with what it does give. A recording applies if its guards hold.

    The first that applies is thus the same whatever others have recorded before.
    """
    verdicts = verdicts_for((key, call.form, len(call.options.seed_states)))
    yield from [verdict.outcome for verdict in verdicts if verdict.applies_to(call)]
    verdict = record(call := call.refreshed())
    if _may_differ_next_time(verdict.outcome, call.snapshot.focus):
        verdict = record(call)
    if verdict.assumed is not None:
        verdicts[:] = [verdict, *verdicts[: _MOST_KEPT - 1]]
    yield verdict.outcome


def _may_differ_next_time(outcome: Recording | Focus | CannotCompile, focus: Focus) -> bool:
    """The first call in a process may fill a cache. That explains no step's length, nor a use of the user's globals."""
    if not isinstance(outcome, Focus):
        return not isinstance(outcome, Recording | TooLong)
    users_globals = frozenset(root for root in outcome.roots if is_users(root.module))
    return outcome != focus | Focus(roots=users_globals)
