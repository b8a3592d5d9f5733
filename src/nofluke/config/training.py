"""A variant's `training` and `prepare` blocks."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from nofluke.config.imports import is_code
from nofluke.config.objects import Source
from nofluke.config.settings import Count, NonNegative, Positive, Settings, Share
from nofluke.errors import unknown

# Each of these may name the user's own code, which is then given the block `<name>_options`.
WITH_OPTIONS = ("loss", "optimizer", "schedule", "augment")
OPTIMIZER_SETTINGS = {"lr", "betas", "eps", "momentum", "weight_decay"}


def _built_in_or_imported(kind: str, built_in: list[str], example: str) -> AfterValidator:
    def check(name: Source) -> Source:
        if name not in built_in and not is_code(name):
            raise unknown(kind, name, [*built_in, example])
        return name

    return AfterValidator(check)


_OPTIMIZERS = ["sgd", "adam", "adamw", "keras_adam", "levenberg_marquardt"]
Optimizer = Annotated[Source, _built_in_or_imported("optimizer", _OPTIMIZERS, "torch.optim:RMSprop")]
Schedule = Annotated[Source, _built_in_or_imported("schedule", ["constant", "linear", "cosine"], "file.py:function")]


class Training(Settings):
    loss: Source | None = None  # mse for numbers and cross_entropy for classes, unless given
    loss_options: dict[str, Any] = {}
    optimizer: Optimizer = "adam"
    optimizer_options: dict[str, Any] = {}
    lr: Positive = 0.001
    batch_size: Annotated[Count, Field(le=2**20)] = 32
    epochs: Count = 100
    steps: Count | None = None  # a budget in updates, in place of epochs
    betas: Annotated[list[Share], Field(min_length=2, max_length=2)] = [0.9, 0.999]
    eps: Positive = 1e-8
    momentum: Share = 0.0
    weight_decay: NonNegative = 0.0
    schedule: Schedule = "constant"
    schedule_options: dict[str, Any] = {}
    schedule_unit: Literal["step", "epoch"] = "step"  # how often a schedule of the user's moves on
    warmup: Share = 0.0  # of the budget
    clip: Positive | None = None  # the gradient's norm
    augment: Source | None = None  # a function of a training batch
    augment_options: dict[str, Any] = {}
    eval_every: Count | None = None  # steps between the points of the metrics' curves
    patience: Count | None = None  # epochs without a better validation loss
    validation: Annotated[Share, Field(gt=0)] = 0.2  # of the training rows, when stopping early or tuning
    refit: bool = False  # score a trial on validation rows, then train it again on all. The plan may turn it on
    horizons: Annotated[list[Count], Field(min_length=1)] = [1]  # rollout lengths for levenberg_marquardt
    input_noise: NonNegative = 0.0  # likewise
    precision: Literal["float32", "float64", "bfloat16"] = "float32"
    device: Literal["cpu", "cuda"] = "cpu"
    compile: bool = True  # or else the plain loop runs
    group: Annotated[Count, Field(le=4096)] | None = None  # the most replicates in one work item

    def loss_name(self, classes: bool) -> Source:
        return self.loss or ("cross_entropy" if classes else "mse")

    def imports(self) -> list[Source]:
        return [source for name in WITH_OPTIONS if is_code(source := getattr(self, name))]

    def options(self) -> list[dict[str, Any]]:
        return [getattr(self, f"{name}_options") for name in WITH_OPTIONS]


# These concern any learner, and the plan settles them.
PLANNED = {"group", "validation", "refit"}


class Prepare(Settings):
    """A variant's preprocessing. By default, tables are standardised and generated rows are left raw."""

    features: Source | None = None  # a function from inputs to inputs
    inputs: Literal["raw", "standard", "whiten"] | None = None
    targets: Literal["raw", "standard"] | None = None


class DataConfig(Settings):
    """A study's `data` block, resolved, with what else decides its rows."""

    task: str
    options: dict[str, Any]
    replicates: int
    seed: int
