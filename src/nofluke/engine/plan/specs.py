"""Stage specs: everything that one stage's outputs depend on, resolved into one small file."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal

from nofluke.config.folders import PLAN
from nofluke.config.objects import labelled
from nofluke.config.params import Block, Claim, TestRows, suite_and_task
from nofluke.config.recipe import DataConfig, Prepare, Training
from nofluke.config.settings import Settings
from nofluke.errors import UserError
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.code import Code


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
        return short_hash(self.encode())

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1, fallback=labelled).encode() + b"\n"


class DataSpec(StageSpec):
    stage = "data"
    data_config: DataConfig

    @property
    def parts(self) -> list[DataSpec]:
        return [self]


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


class Scoring(Settings):
    """What a variant with `eval_every` records."""

    data_config: DataConfig
    metrics: dict[str, Block]


class TrainSpec(StageSpec):
    stage = "train"
    study: str
    learner: str
    replicates: int
    seed: int
    init_seed: int
    same_start: bool = True  # as in all runs that were stored before there was a choice
    trials: list[Trial]
    scoring: Scoring | None = None

    @property
    def parts(self) -> list[TrainSpec]:
        return [self]

    @property
    def label(self) -> str:
        _, task = suite_and_task(self.study)
        return f"{self.name} on {task}" if task else self.name


class Entry(Settings):
    """A variant, as its study's evaluation sees it."""

    kind: Literal["plain", "tuned", "sweep"]
    model: str
    fingerprint: str  # of its training
    settings: dict[str, Any]  # flat, and only those that it uses
    required: bool
    has_curves: bool
    sweep: str = ""  # in a study that has only sweeps, the one that this is a trial of
    trial: int = 0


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
    baselines: list[str]  # that a variant has to beat, to beat guessing
    tune_metric: str
    test_rows: TestRows
    claims: dict[str, Claim]
    variants: dict[str, Entry]

    @property
    def parts(self) -> list[EvaluateSpec]:
        return [self]


class ReportSpec(StageSpec):
    stage = "report"
    evaluation: str  # its fingerprint


class TrackSpec(ReportSpec):
    stage = "track"


# A suite has the stages of one study. Each has a part for every task, whose study is named `<suite>/<task>`.


class SuiteDataSpec(StageSpec):
    stage = "data"
    parts: list[DataSpec]


class SuiteTrainSpec(StageSpec):
    stage = "train"
    study: str
    parts: list[TrainSpec]


class SuiteEvaluateSpec(StageSpec):
    stage = "evaluate"
    question: str
    margin: float
    claims: dict[str, Claim]
    variants: dict[str, str]  # the fingerprint of each one's training
    parts: list[EvaluateSpec]


AnyDataSpec = DataSpec | SuiteDataSpec
AnyTrainSpec = TrainSpec | SuiteTrainSpec
AnyEvaluateSpec = EvaluateSpec | SuiteEvaluateSpec
_OF_STUDIES = (DataSpec, TrainSpec, EvaluateSpec, ReportSpec, TrackSpec)
_OF_SUITES = (SuiteDataSpec, SuiteTrainSpec, SuiteEvaluateSpec)


def read_spec(stage: str, name: str) -> StageSpec:
    path = PLAN / stage / f"{name}.json"
    if not path.is_file():
        raise UserError(f"{stage}@{name} is not planned: run `nofluke run` or `dvc repro`")
    content = path.read_bytes()
    kinds = _OF_SUITES if "parts" in json.loads(content) else _OF_STUDIES
    return next(kind for kind in kinds if kind.stage == stage).model_validate_json(content)
