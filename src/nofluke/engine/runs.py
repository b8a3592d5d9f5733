"""A trained variant: its record, and the arrays of each replicate of each trial."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from nofluke.data.rows import Array
from nofluke.engine.encoding import FORMAT
from nofluke.engine.plan.code import NO_CODE, Code
from nofluke.engine.plan.specs import TrainSpec


@dataclass(frozen=True)
class Outcome:
    """What training one replicate of one trial gave. It is the unit of reuse."""

    arrays: bytes  # encoded, and named <kind>/<name>
    parameters: int | None
    steps: int | None
    methods: list[str]  # how its group was trained
    seconds: float = 0.0  # its share of its worker's time
    loaded: Code = NO_CODE  # the libraries and files that its process turned out to use


class Cost(BaseModel):
    parameters: int | None
    steps: int | None  # updates, for a replicate on average
    method: str


class RunRecord(BaseModel):
    format: int = FORMAT
    spec: TrainSpec
    fingerprint: str  # of the spec, as the version that trained it wrote it
    data: list[str]  # the digests of the rows that it was trained on
    costs: list[Cost]  # for each trial
    files: dict[str, str] = {}  # the digest of each file of arrays


def key(trial: int, replicate: int, kind: str, name: str) -> str:
    """An array's name. docs/architecture.md lists the kinds."""
    return f"{trial}/{replicate}/{kind}/{name}"


def by_prefix(keys: Iterable[str]) -> dict[str, list[str]]:
    """The names under each trial, replicate and kind."""
    names = defaultdict(list)
    for full_name in keys:
        *head, name = full_name.split("/", 3)
        names["/".join([*head, ""])].append(name)
    return names


class Run(ABC):
    """A trained variant's arrays, in files or in memory."""

    about: RunRecord

    @abstractmethod
    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]: ...

    def has(self, trial: int, replicate: int) -> bool:
        return any(self.arrays(trial, replicate, kind) for kind in ("scores", "history", "predictions", "summaries"))

    @cached_property
    def reported(self) -> list[int]:
        """The trials that were trained on the study's own replicates. After a race, those are its winners."""
        spec = self.about.spec
        return [trial for trial in range(len(spec.trials)) if not spec.race or self.has(trial, 0)]
