"""Runs one function for each replicate of a group, so that they take their compiled steps together."""

from collections.abc import Callable, Sequence
from typing import Any

import psutil

from nofluke.compiler.errors import Disagreement, Interruption, Mixing
from nofluke.compiler.replicates.ambient import Ambient
from nofluke.compiler.replicates.replicate import Hardware, Replicate, Request, why_plain
from nofluke.compiler.replicates.sharing import Sharing

__all__ = ["Group", "why_plain"]

_MOST_BYTES = 400 * 2**20  # that replicates may hold while they wait for each other


class Group:
    """Replicates that take turns in this process. Afterwards it says what was compiled, and why the rest was not."""

    def __init__(
        self, shared: object, compile: bool = True, device: str = "cpu", on_alone: Callable[[], None] = lambda: None
    ) -> None:
        """`shared` leads to all that the replicates could have in common, such as their function and its options.

        `on_alone` is called once it is known that they gain nothing from each other's company. It may raise.
        """
        self._shared, self._device, self._on_alone = shared, device, on_alone
        self._why_plain = None if compile else "`compile` is false"
        self.reasons: set[str] = set()  # why steps ran as written
        self.compiled = False  # whether any step was compiled

    def run[Result](self, functions: Sequence[Callable[[], Result]], restore: bool = True) -> list[Result]:
        """Each function seeds the global generators itself, and may be started again from its beginning.

        Each finds what they share as it was at first. Unless `restore` is false, it is also left so.
        """
        sharing, outside, together = Sharing(self._shared), Ambient(), True
        has_run = False
        self._hardware = Hardware(len(functions), self._device, self._on_alone)
        while True:
            ended: list[Replicate] = []
            try:
                while len(ended) < len(functions):
                    if has_run:
                        sharing.restore()
                    has_run = True
                    if self._why_plain or not together:
                        self._on_alone()
                    waiting = functions[len(ended) :] if together else [functions[len(ended)]]
                    ended += self._run_company(waiting, sharing, outside, is_first=not ended)
                break
            except Interruption as interruption:
                raise interruption.__cause__ or interruption from None
            except Mixing:
                together = False
            except Disagreement:
                self._why_plain = Disagreement.reason
        if restore:
            sharing.restore()
        for replicate in ended:
            self._report(replicate)
        return [replicate.result for replicate in ended]

    def _run_company(
        self, functions: Sequence[Callable[[], Any]], sharing: Sharing, outside: Ambient, is_first: bool
    ) -> list[Replicate]:
        """The first functions, as many as fit in memory at once, from their start to their end."""
        company: list[Replicate] = []
        failure = None
        try:
            try:
                self._take_turns(functions, company, sharing, outside, is_first)
            except Exception as error:
                failure = error
            if len(company) > 1 and not sharing.is_unchanged(thoroughly=True):
                raise Mixing  # which may have caused the failure
            if failure is not None:
                raise failure
        finally:
            for replicate in company:
                replicate.stop()
            outside.install()
        return company

    def _take_turns(
        self,
        functions: Sequence[Callable[[], Any]],
        company: list[Replicate],
        sharing: Sharing,
        outside: Ambient,
        is_first: bool,
    ) -> None:
        cohorts: dict[Any, list[tuple[int, Request]]] = {}
        claims: dict[int, Any] = {}

        def resume(place: int, outcome: Any = None) -> None:
            try:
                request = company[place].resume(outcome)
            except Disagreement as disagreement:
                if disagreement.everyone or len(functions) == 1:  # which may have changed what is shared
                    raise
                outside.install()
                company[place] = Replicate(functions[place], self._hardware, claims, Disagreement.reason)
                request = company[place].resume()
            if request:
                cohorts.setdefault(request[:2], []).append((place, request))

        process = psutil.Process()
        most = process.memory_info().rss + _MOST_BYTES
        for place, function in enumerate(functions):
            outside.install()
            company.append(Replicate(function, self._hardware, claims, self._why_plain))
            resume(place)
            if not cohorts and is_first and not place:
                self._on_alone()
            if not cohorts:
                claims.clear()
            if not sharing.is_unchanged() and len(functions) > 1:
                raise Mixing
            if cohorts and process.memory_info().rss > most:
                break
        while cohorts:
            programs, stretches = max(cohorts, key=lambda key: len(cohorts[key]))
            cohort = cohorts.pop((programs, stretches))
            outcomes = self._hardware.machines.run(programs, stretches, [request.operands for _, request in cohort])
            for (place, _), outcome in zip(cohort, outcomes, strict=True):
                resume(place, outcome)
            if len(company) > 1 and not sharing.is_unchanged():
                raise Mixing

    def _report(self, replicate: Replicate) -> None:
        if replicate.why_plain:
            self.reasons.add(replicate.why_plain)
        for tally in replicate.tallies.values():
            self.compiled |= tally.compiled > 0
            if tally.plain > max(3, tally.compiled // 3) or not (tally.compiled or len(replicate.tallies) > 1):
                self.reasons.add(tally.reason)
