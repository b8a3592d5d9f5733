"""The schema of `params.yaml`."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nofluke.config.objects import Source
from nofluke.config.ranges import Space
from nofluke.config.settings import Count, NonNegative, Settings, Whole, located
from nofluke.config.training import WITH_OPTIONS
from nofluke.errors import UserError, unknown

PARAMS_FILE = Path("params.yaml")
_MOST_VALUES = 200_000
MOST_REPLICATES = 10_000
MOST_TRIALS = 1024
_KINDS = ("model", "run", "command")
BASELINES = ("random_guess", "constant")


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9_]{0,63}", text))


def check_name(name: str) -> str:
    if not is_name(name):
        raise UserError(
            f"{name!r} is not a name that DVC can use: start with a lower-case letter, "
            "and go on with up to 63 lower-case letters, digits and underscores"
        )
    return name


Name = Annotated[str, AfterValidator(check_name)]
Seed = Annotated[Whole, Field(ge=0)]
TestRows = Literal["sample", "whole_task"]
Block = dict[str, Any]  # checked by the task or model that it is for
Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]


class Compare(Settings):
    metric: str | None = None  # the task's first, unless given
    reference: str | None = None  # the study's first variant, unless given
    rivals: list[str] = []  # further references
    margin: NonNegative = 0.0
    baselines: list[str] | None = None  # what counts as guessing. Unless given, the built-in ones where there is data
    tune_metric: str | None = None  # that a search chooses by
    test_rows: TestRows | None = None  # what a fixed test set is. Unless given, a sample, except in a finite task


class Claim(Settings):
    variant: str
    beats: str | None = None
    matches: str | None = None
    no_better_than: str | None = None
    metric: str | None = None
    margin: NonNegative | None = None
    required: bool = False

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if [self.beats, self.matches, self.no_better_than].count(None) != 2:
            raise UserError("give exactly one of: beats, matches, no_better_than")
        return self

    @property
    def relation(self) -> Literal["beats", "matches", "no_better_than"]:
        return "beats" if self.beats else "matches" if self.matches else "no_better_than"

    @property
    def against(self) -> str:
        return str(getattr(self, self.relation))


class SuiteTask(Settings):
    """One of a suite's studies. Each block is laid over the suite's own."""

    data: Block = {}
    options: Block = {}  # for every variant
    training: Block = {}
    metrics: dict[Name, Block] = {}
    compare: Compare = Compare()
    files: list[str] = []


class Study(Settings):
    question: str = ""
    data: Block = {}
    suite: dict[Name, SuiteTask] = {}
    replicates: Annotated[Count, Field(le=MOST_REPLICATES)] = 64
    max_replicates: Annotated[Count, Field(le=MOST_REPLICATES)] | None = None
    seed: Seed = 0
    training: Block = {}
    tune: Space = {}
    trials: Annotated[Count, Field(le=MOST_TRIALS)] | None = None  # the budget of each search
    metrics: dict[Name, Block] = {}
    compare: Compare = Compare()
    claims: dict[Name, Claim] = {}
    files: list[str] = []

    @model_validator(mode="after")
    def _tasks_share_their_rivals(self) -> Self:
        for name, task in self.suite.items():
            if task.compare.model_fields_set & {"reference", "rivals", "baselines"}:
                raise UserError(f"suite.{name}.compare: every task has the suite's reference, rivals and baselines")
        return self

    @model_validator(mode="after")
    def _looks_start_at_replicates(self) -> Self:
        if self.max_replicates and not 2 <= self.replicates <= self.max_replicates:
            raise UserError(
                f"max_replicates: the study starts with `replicates` and doubles them, so that has to lie "
                f"between 2 and {self.max_replicates}, and it is {self.replicates}"
            )
        return self

    def on_task(self, name: str) -> Study:
        """The study of one of a suite's tasks. The claims are about the whole suite, so it has none."""
        own = self.suite[name]
        blocks = {
            "data": self.data | own.data,
            "training": merge_training(self.training, own.training),
            "metrics": self.metrics | own.metrics,
            "compare": self.compare.model_copy(update=own.compare.model_dump(exclude_unset=True)),
            "files": self.files + own.files,
        }
        return self.model_copy(update=blocks | {"suite": {}, "claims": {}})


class Variant(Settings):
    study: str
    like: str | None = None
    model: Source | None = None
    run: Source | None = None
    command: Annotated[list[str | int | float], Field(min_length=1)] | None = None
    options: Block = {}
    training: Block = {}
    prepare: Block = {}
    init_seed: Seed = 0
    same_start: bool = False  # whether its replicates are meant to start alike, as from given weights
    tune: Space = {}
    sweep: Grid = {}
    files: list[str] = []
    required: bool = False
    _inherited: set[str] = set()

    @model_validator(mode="before")
    @classmethod
    def _command_is_a_list(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("command"), str):
            raise UserError('no shell reads a `command`, so list its arguments: [python, train.py, --seed, "{seed}"]')
        return given

    @property
    def kinds(self) -> list[str]:
        """Which of the keys that say what it is have been given."""
        return [key for key in _KINDS if getattr(self, key) is not None]

    @property
    def source(self) -> Source:
        """Its model, function or command, for people to read."""
        return self.model or self.run or " ".join(map(str, self.command or []))

    def on_task(self, task: str, suite: Study) -> Variant:
        options = self.options | suite.suite[task].options
        return self.model_copy(update={"study": task_of_suite(self.study, task), "options": options})

    def own_training(self) -> list[str]:
        """The training settings that it gives itself."""
        return [key for key in self.training if key not in self._inherited]


class Params(Settings):
    studies: Annotated[dict[Name, Study], Field(min_length=1)]
    variants: Annotated[dict[Name, Variant], Field(min_length=1)]

    def variants_of(self, study: str) -> dict[str, Variant]:
        return {name: variant for name, variant in self.variants.items() if variant.study == study}

    def completed(self) -> Params:
        """With each variant given what it takes over from the one that it is `like`."""
        return self.model_copy(update={"variants": {name: _completed(name, self) for name in self.variants}})

    def studies_named(self, study: str | None) -> list[str]:
        """One study, or all of them."""
        if study is not None and study not in self.studies:
            raise unknown("study", study, self.studies)
        return [study] if study else list(self.studies)


def read_params() -> Params:
    """Read `params.yaml` with DVC's own YAML library, so that both see the same values."""
    try:
        text = PARAMS_FILE.read_text(encoding="utf-8")
        if "*" in text and _expanded_size(YAML(typ="safe").compose(text), {}) > _MOST_VALUES:
            raise UserError(f"the aliases in {PARAMS_FILE} expand to more than {_MOST_VALUES:,} values")
        given = YAML(typ="safe").load(text)
    except UnicodeDecodeError:
        raise UserError(f"{PARAMS_FILE} is not saved as UTF-8, which DVC needs") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{PARAMS_FILE}{line}: {getattr(error, 'problem', error)}") from None
    with located(str(PARAMS_FILE)), located(""):
        params = Params.model_validate(given)
    with located(str(PARAMS_FILE)):
        return params.completed()


def _expanded_size(node: Any, sizes: dict[int, int]) -> int:
    """With each alias counted as a copy. One that holds itself is too large."""
    if id(node) not in sizes:
        sizes[id(node)] = _MOST_VALUES
        parts = node.value if node and isinstance(node.value, list) else []
        children = [child for part in parts for child in (part if isinstance(part, tuple) else [part])]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def task_of_suite(suite: str, task: str) -> str:
    """The name of the study that one of a suite's tasks is."""
    return f"{suite}/{task}"


def suite_and_task(study: str) -> tuple[str, str]:
    """For an ordinary study, its name and no task."""
    suite, _, task = study.partition("/")
    return suite, task


def study_key(name: str) -> str:
    """Where a study, or one task of a suite, stands in the params."""
    study, task = suite_and_task(name)
    return f"studies.{study}.suite.{task}" if task else f"studies.{study}"


def distinct(values: Iterable[Any]) -> list[Any]:
    """In their order. They need not be hashable."""
    found: list[Any] = []
    for value in values:
        if value not in found:
            found.append(value)
    return found


def to_yaml(content: Any) -> str:
    """What was loaded with `YAML()` keeps its comments and style."""
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.dump(content, text)
    return text.getvalue()


def merge_training(base: Block, own: Block) -> Block:
    """`own` over `base`. A budget in epochs replaces one in steps, and another optimiser gets no inherited options."""
    merged = {**base, **({"steps": None} if "epochs" in own else {}), **own}
    for name in WITH_OPTIONS:
        key, replaced = f"{name}_options", name in own and own[name] != base.get(name, own[name])
        if isinstance(base.get(key), dict) and isinstance(own.get(key, {}), dict):
            merged[key] = ({} if replaced else base[key]) | own.get(key, {})
    return merged


def _completed(name: str, params: Params, seen: tuple[str, ...] = ()) -> Variant:
    variant = params.variants[name]
    with located(f"variants.{name}.study"):
        params.studies_named(variant.study or "''")
    if len(variant.kinds) > 1:
        raise UserError(f"variants.{name}: it has both `{variant.kinds[0]}` and `{variant.kinds[1]}`, so remove one")
    if variant.like is None:
        if not variant.kinds:
            raise UserError(f"variants.{name}: give a `model`, a `run`, a `command`, or another variant to be `like`")
        return variant
    others = [other for other in params.variants if other not in (name, *seen)]
    if variant.like not in others:
        raise UserError(f"variants.{name}.like: {unknown('variant', variant.like, others)}")
    base = _completed(variant.like, params, (name, *seen))
    inherited = {
        **{key: getattr(variant if variant.kinds else base, key) for key in _KINDS},
        "options": base.options | variant.options,
        "training": merge_training(base.training, variant.training),
        "prepare": base.prepare | variant.prepare,
        "same_start": (variant if "same_start" in variant.model_fields_set or variant.kinds else base).same_start,
        "files": base.files + variant.files,
    }
    completed = variant.model_copy(update=inherited)
    completed._inherited = completed.training.keys() - variant.training.keys()
    return completed
