"""Units of work: everything that one stage's outputs depend on, resolved into one small file."""

import hashlib
from pathlib import Path
from typing import Any, ClassVar, Self

from nofluke.config.code import Code
from nofluke.config.recipe import Prepare, Training
from nofluke.config.settings import Settings
from nofluke.errors import UserError

PLAN_FOLDER = Path("plan")


class Unit(Settings):
    stage: ClassVar[str]
    name: str
    code: Code

    @property
    def address(self) -> str:
        return f"{self.stage}@{self.name}"

    @property
    def path(self) -> Path:
        return PLAN_FOLDER / self.stage / f"{self.name}.json"

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()[:16]

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def read(cls, name: str) -> Self:
        path = PLAN_FOLDER / cls.stage / f"{name}.json"
        if not path.is_file():
            raise UserError(f"{cls.stage}@{name} is not planned: run `nofluke run` or `dvc repro`")
        return cls.model_validate_json(path.read_bytes())


class Sampling(Settings):
    task: str
    options: dict[str, Any]
    replicates: int
    seed: int


class DataUnit(Unit):
    stage = "data"
    sampling: Sampling


class Point(Settings):
    """One recipe to train. A plain variant has one; a sweep or a tuned variant has several."""

    setting: dict[str, Any]  # what sets it apart from the others
    options: dict[str, Any]
    training: Training
    prepare: Prepare
    group: int
    hold_out: float  # the share of training rows kept for validation
    refit: bool  # whether it is then trained again on all of them
    sampling: Sampling | None  # its own data, where a sweep varies that

    @property
    def final_hold_out(self) -> float:
        return 0.0 if self.refit else self.hold_out


class TrainUnit(Unit):
    stage = "train"
    study: str
    learner: str
    replicates: int
    seed: int
    init_seed: int
    points: list[Point]
