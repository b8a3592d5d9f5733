"""Specs: everything that a task's rows, a variant's training or an evaluation depends on, resolved."""

from typing import Any, Literal

from nofluke.config.objects import labelled
from nofluke.config.params import Block, Claim, TestRows, suite_and_task
from nofluke.config.recipe import DataConfig, Prepare, Training
from nofluke.config.settings import Settings
from nofluke.engine.plan.code import Code
from nofluke.hashing import short_hash


class Spec(Settings):
    name: str
    code: Code

    @property
    def fingerprint(self) -> str:
        return short_hash(self.encode())

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1, fallback=labelled).encode() + b"\n"


class DataSpec(Spec):
    data_config: DataConfig


class Trial(Settings):
    """One choice of settings to train. A plain variant has one; a sweep or a tuned variant has several."""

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


class TrainSpec(Spec):
    study: str
    learner: str
    replicates: int
    seed: int
    init_seed: int
    same_start: bool = True  # as in all runs that were stored before there was a choice
    trials: list[Trial]
    scoring: Scoring | None = None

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


class EvaluateSpec(Spec):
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


class SuiteSpec(Settings):
    """What is concluded across a suite's tasks."""

    question: str
    margin: float
    claims: dict[str, Claim]
    variants: dict[str, str]  # the fingerprint of each one's training on all the tasks
