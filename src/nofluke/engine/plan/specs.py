"""Specs: everything that a task's rows, a variant's training or an evaluation depends on, resolved."""

from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from nofluke.config.objects import labelled
from nofluke.config.params import Block, Claim, TestRows, suite_and_task
from nofluke.config.settings import Settings
from nofluke.config.training import DataConfig, Prepare, Training
from nofluke.data.no_data import NO_DATA
from nofluke.engine.plan.code import Code
from nofluke.hashing import short_hash

# A race has replicates of its own, numbered from here, so that the reported ones do not share the luck that chose.
FIRST_RACED = 1_000_000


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
    values: int = 0  # and about how many numbers a replicate's rows then hold, if that is known
    point: int = 0  # the combination of a sweep's settings that it belongs to
    tuned: list[str] = []  # the keys of `setting` that a search chooses. The others are a sweep's

    @cached_property
    def form(self) -> str:
        """Its settings without their real numbers. Trials of one form can usually share a compiled program."""
        return repr(_without_reals(self.model_dump(include={"options", "training", "prepare", "group", "data_config"})))

    @property
    def swept(self) -> dict[str, Any]:
        return {key: value for key, value in self.setting.items() if key not in self.tuned}

    @property
    def searched(self) -> dict[str, Any]:
        return {key: self.setting[key] for key in self.tuned}

    @property
    def final_hold_out(self) -> float:
        return 0.0 if self.refit else self.hold_out


def _without_reals(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: _without_reals(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(_without_reals, settings))
    return float if isinstance(settings, float) else settings


class Scoring(Settings):
    """What a variant with `eval_every` records."""

    data_config: DataConfig
    metrics: dict[str, Block]


class RaceSpec(Settings):
    """How a search chooses among its trials, on replicates of its own."""

    metric: str
    higher_is_better: bool
    ratio: bool
    floor: float
    goal: list[tuple[str, float, bool]] | None  # of `steps_until`: each curve, its value, and whether higher is better
    scoring: Scoring | None  # unless the variant reports its own scores
    replicates: int  # the study's, which bound the race's


class TrainSpec(Spec):
    study: str
    learner: str
    replicates: int
    seed: int
    init_seed: int
    same_start: bool = True  # as in all runs that were stored before there was a choice
    trials: list[Trial]
    scoring: Scoring | None = None
    ranges: dict[str, Any] = {}  # of the settings that are searched over one
    race: RaceSpec | None = None  # without one, every trial is trained on every replicate

    @property
    def points(self) -> list[list[int]]:
        """The trials of each combination of a sweep's settings. Any other variant has one such point."""
        return [list(own) for _, own in groupby(range(len(self.trials)), lambda index: self.trials[index].point)]

    @property
    def trains_itself(self) -> bool:
        """Whether the user's own code does the training, which nofluke can then neither shorten nor undo."""
        return self.learner in ("user_estimator", "user_function", "run", "command")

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
    sweep: str = ""  # in a study that has only sweeps, the one that this is a point of
    point: int = 0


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
    max_replicates: int | None = None
    claims: dict[str, Claim]
    variants: dict[str, Entry]

    @property
    def reported_metric(self) -> str | None:
        """The main metric, if each variant has to report it itself."""
        is_reported = self.task == NO_DATA and "steps_until" not in self.metrics.get(self.metric, {})
        return self.metric if is_reported else None


class SuiteSpec(Settings):
    """What is concluded across a suite's tasks."""

    question: str
    margin: float
    claims: dict[str, Claim]
    variants: dict[str, str]  # the fingerprint of each one's training on all the tasks
