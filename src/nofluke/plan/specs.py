"""Stage specs: everything that one stage's outputs depend on, resolved into one small file."""

import hashlib
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from nofluke.config.folders import PLAN
from nofluke.config.params import Block, Claim
from nofluke.config.recipe import DataConfig, Prepare, Training
from nofluke.config.settings import Settings
from nofluke.errors import UserError
from nofluke.plan.code import Code


class StageSpec(Settings):
    stage: ClassVar[str]
    name: str
    code: Code

    @property
    def address(self) -> str:
        return f"{self.stage}@{self.name}"

    @property
    def path(self) -> Path:
        return PLAN / self.stage / f"{self.name}.json"

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()[:16]

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def read(cls, name: str) -> Self:
        path = PLAN / cls.stage / f"{name}.json"
        if not path.is_file():
            raise UserError(f"{cls.stage}@{name} is not planned: run `nofluke run` or `dvc repro`")
        return cls.model_validate_json(path.read_bytes())


class DataSpec(StageSpec):
    stage = "data"
    data_config: DataConfig


class Trial(Settings):
    """One recipe to train. A plain variant has one; a sweep or a tuned variant has several."""

    setting: dict[str, Any]  # what sets it apart from the others
    options: dict[str, Any]
    training: Training
    prepare: Prepare
    group: int
    hold_out: float  # the share of training rows kept for validation
    refit: bool  # whether it is then trained again on all of them
    data_config: DataConfig | None  # its own data, where a sweep varies that

    @property
    def final_hold_out(self) -> float:
        return 0.0 if self.refit else self.hold_out


class TrainSpec(StageSpec):
    stage = "train"
    study: str
    learner: str
    replicates: int
    seed: int
    init_seed: int
    trials: list[Trial]


class Entry(Settings):
    """A variant, as its study's evaluation sees it."""

    kind: Literal["plain", "tuned", "sweep"]
    model: str
    fingerprint: str  # of its training
    settings: dict[str, Any]  # flat, and only those that it uses
    required: bool


class EvaluateSpec(StageSpec):
    stage = "evaluate"
    question: str
    task: str
    data_config: DataConfig
    data: str  # the fingerprint of its generation
    metrics: dict[str, Block]
    metric: str
    references: list[str]
    margin: float
    claims: dict[str, Claim]
    variants: dict[str, Entry]


class ReportSpec(StageSpec):
    stage = "report"
    evaluation: str  # its fingerprint


class TrackSpec(ReportSpec):
    stage = "track"
