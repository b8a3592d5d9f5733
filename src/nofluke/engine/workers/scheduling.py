"""Hand out variants' replicates to the workers, and collect what comes back."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from itertools import batched, chain, count, groupby
from operator import itemgetter
from typing import NamedTuple

from nofluke.engine.plan.code import Code
from nofluke.engine.workers.local import Turn, Workers
from nofluke.engine.workers.progress import Progress
from nofluke.engine.workers.shared_files import Ledger, new_ledger
from nofluke.engine.workers.variant import Round, VariantInTraining
from nofluke.engine.workers.work_items import WorkItem
from nofluke.errors import UserError

_MOST_VALUES = 2**22  # in the items that one worker is given at a time


class Request(NamedTuple):
    """Replicates that are still to be trained, of trials that differ only in real numbers."""

    variant: VariantInTraining
    runs: list[tuple[int, int]]  # each one's trial and replicate

    @property
    def trial(self) -> int:
        """The first, which stands for all of them in what they have in common."""
        return self.runs[0][0]

    def split(self, size: int) -> tuple[Request, Request]:
        return self._replace(runs=self.runs[:size]), self._replace(runs=self.runs[size:])

    def items(self, size: int, ledger: Ledger) -> list[WorkItem]:
        """In groups of that many replicates."""
        return [
            self.variant.item(trial, [replicate for _, replicate in runs], ledger, number)
            for number, group in enumerate(batched(self.runs, size, strict=False))
            for trial, runs in groupby(group, itemgetter(0))
        ]


def train_all(
    studies: Iterable[list[VariantInTraining]], start_workers: Callable[[], Workers]
) -> Iterator[VariantInTraining]:
    """Train variants side by side on one set of workers, and yield each once it is finished.

    A study is taken from `studies` only when workers come free, and so are its rows.
    """
    with ExitStack() as cleanup:
        yield from _Scheduler(iter(studies), start_workers, cleanup).run()


class _Scheduler:
    def __init__(
        self, studies: Iterator[list[VariantInTraining]], start_workers: Callable[[], Workers], cleanup: ExitStack
    ) -> None:
        self._studies, self._start_workers = studies, start_workers
        self._ledger, self._progress = cleanup.enter_context(new_ledger()), cleanup.enter_context(Progress())
        self._started: Workers | None = None
        cleanup.callback(self._stop_workers)
        self._queue: deque[Request] = deque()
        self._in_flight: dict[Future[Turn], tuple[int, Request]] = {}  # each with its ticket
        self._tickets = count()
        self._rounds: dict[VariantInTraining, Iterator[Round]] = {}
        self._awaited: dict[VariantInTraining, int] = {}  # the replicates of its round that are not back yet
        self._ended: deque[VariantInTraining] = deque()

    def run(self) -> Iterator[VariantInTraining]:
        while True:
            while self._queue and len(self._in_flight) < 2 * self._workers.count:
                self._submit()
            if self._ended:
                if not self._in_flight:  # so that their memory is free for the evaluation
                    self._stop_workers()
                yield self._finished(self._ended.popleft())
            elif not self._queue and self._has_room() and (study := next(self._studies, None)) is not None:
                self._begin(study)
            elif self._in_flight:
                self._collect()
            else:
                return

    @property
    def _workers(self) -> Workers:
        """The workers start only when there is something to train."""
        if not self._started:
            Code.of_all([variant.spec.code for variant in self._rounds]).import_libraries()
            self._started = self._start_workers()
        return self._started

    def _stop_workers(self) -> None:
        if workers := self._started:
            self._started = None
            workers.close()

    def _has_room(self) -> bool:
        return not self._in_flight or len(self._in_flight) < 2 * self._workers.count

    def _begin(self, study: list[VariantInTraining]) -> None:
        """Queue a study's first rounds. Users' own training code has one item each run first, to show any mistake."""
        firsts, others = [], []
        for variant in study:
            self._rounds[variant] = variant.rounds()
            requests = self._next_round(variant)
            if requests and variant.spec.trains_itself and not variant.reused:
                first, requests[0] = requests[0].split(variant.group_size(requests[0].trial))
                firsts.append(first)
            others += requests
        self._queue += [request for request in chain(firsts, others) if request.runs]

    def _next_round(self, variant: VariantInTraining) -> list[Request]:
        """What the variant needs next and the cache lacks. If there is nothing, the variant has ended."""
        for wanted in self._rounds[variant]:
            requests = _requests(variant, wanted)
            if awaited := sum(len(request.runs) for request in requests):
                self._awaited[variant] = awaited
                self._progress.expect(variant.spec.label, awaited)
                return requests
        del self._rounds[variant]
        self._ended.append(variant)
        return []

    def _submit(self) -> None:
        """While trials are plenty, each goes to one worker, which compiles it once. The last ones are shared out."""
        is_plenty = len(self._queue) >= 2 * self._workers.count
        waiting = self._queue.popleft()
        variant, trial = waiting.variant, waiting.trial
        with _charged_to(variant):
            size = variant.group_size(trial)
            groups = 1 + _MOST_VALUES // (size * variant.values(trial)) if is_plenty else 1
            request, rest = waiting.split(size * groups)
            items = request.items(size, self._ledger)
        if rest.runs:
            self._queue.appendleft(rest)
        ticket = next(self._tickets)
        self._in_flight[self._workers.submit(ticket, items)] = (ticket, request)

    def _collect(self) -> None:
        returned, _ = wait(self._in_flight, timeout=0.2, return_when=FIRST_COMPLETED)
        done = self._workers.progress()
        for ticket, request in self._in_flight.values():
            if ticket in done:
                self._progress.update(request.variant.spec.label, ticket, done[ticket])
        self._progress.refresh()
        # Successes first, so that a failure beside them costs nothing that is done.
        for future in sorted(returned, key=lambda future: (bool(future.exception()), self._in_flight[future][0])):
            if isinstance(future.exception(), self._workers.deaths):
                raise UserError(
                    "a worker died or ran out of memory. A project keeps its finished replicates. "
                    "To use less memory, lower `training.group` or use one worker."
                )
            self._store(*self._in_flight.pop(future), future.result())

    def _store(self, ticket: int, request: Request, turn: Turn) -> None:
        variant, runs = request
        with _charged_to(variant):
            variant.store(request.trial, turn)
        self._progress.update(variant.spec.label, ticket, len(turn.outcomes))
        if left := [run for run in runs if run not in turn.outcomes]:
            self._queue.appendleft(Request(variant, left))
        self._awaited[variant] -= len(turn.outcomes)
        if not self._awaited[variant]:
            self._queue.extendleft(reversed(self._next_round(variant)))

    def _finished(self, variant: VariantInTraining) -> VariantInTraining:
        with _charged_to(variant):
            variant.finish()
        self._progress.finish(variant.spec.label, variant.summary())
        return variant


def _requests(variant: VariantInTraining, wanted: Round) -> list[Request]:
    """One for each trial, except that those of one form that cannot fill a group alone are put together."""
    runs: dict[int | str, list[tuple[int, int]]] = defaultdict(list)
    for trial in wanted:
        if missing := variant.missing(trial, wanted[trial]):
            owner = variant.spec.trials[trial].form if len(missing) < variant.group_size(trial) else trial
            runs[owner] += [(trial, replicate) for replicate in missing]
    return [Request(variant, own) for own in runs.values()]


@contextmanager
def _charged_to(variant: VariantInTraining) -> Iterator[None]:
    started = time.monotonic()
    yield
    variant.worked += time.monotonic() - started
