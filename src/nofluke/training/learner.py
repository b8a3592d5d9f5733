"""The interface between the pipeline and anything that learns."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from nofluke.config.objects import Source
from nofluke.config.settings import Settings
from nofluke.config.training import PLANNED, Training
from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.seeds import Seeds

Weights = dict[str, Array]
Predict = Callable[[Sequence[Rows]], list[Array]]  # numbers or class probabilities, for each replicate
# Is told the step, a replicate's index in the job, how it predicts just now, and a function that gives its model.
Observer = Callable[[int, int, Callable[[Rows], Array], Callable[[], Any]], None]
# A user's class or function is given those of these that it asks for by name.
SHAPE_ARGUMENTS = ("inputs", "outputs", "input_shape", "vocabulary")
COMPILED = "compiled"


def plain_loop(reason: str) -> str:
    return f"plain loop: {reason}"


@dataclass(frozen=True)
class Job:
    """A group of replicates to fit. Each list has an entry for each of them."""

    metadata: TaskMetadata
    training: Training
    seeds: list[Seeds]
    train: list[Rows]
    validation: list[Rows] = field(default_factory=list)
    progress: Callable[[float], None] = lambda share: None
    observe: Observer = lambda step, index, predict, model: None  # every `eval_every` steps
    may_split: bool = False  # whether `fit` may raise `TrainApart`

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train[0].inputs.shape[1:]

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of one row's prediction: its targets' shape, and an axis more for classes."""
        return self.train[0].targets.shape[1:] + ((self.metadata.classes,) if self.metadata.classes else ())


class Losses(NamedTuple):
    """A replicate's mean training loss over stretches of steps."""

    loss: Array
    step: Array  # that each stretch ends with, counted from 1
    epoch: Array  # the same, in epochs


@dataclass(frozen=True)
class History:
    losses: list[Losses] = field(default_factory=list)  # of each replicate
    methods: frozenset[str] = frozenset([plain_loop("it is trained by its own library or code")])

    @property
    def steps(self) -> list[int]:
        """Each replicate's number of updates."""
        return [int(curve.step[-1]) for curve in self.losses]


@dataclass(frozen=True)
class Fitted:
    predict: Predict
    model: Callable[[], Any]  # the first replicate, as an ordinary model of its library
    weights: list[Weights] = field(default_factory=list)
    parameters: int | None = None
    history: History = field(default_factory=History)


class Learner(Settings):
    """A kind of model. Its fields are the keys of a variant's `options` block.

    A subclass implements `fit`, and is given a name in `nofluke.engine.plan.catalog`. For a network, subclass
    `Network` and implement `build`; for a scikit-learn estimator, `Estimator` and `estimator`.

    Example:
        class Mean(Learner):
            def fit(self, job):
                means = [rows.targets.mean(0) for rows in job.train]

                def predict(sets):
                    return [np.broadcast_to(mean, rows.targets.shape) for mean, rows in zip(means, sets)]

                return Fitted(predict, model=lambda: means[0])
    """

    # A learner that takes raw rows gets no preparation, and is never shown its own training rows to predict.
    takes_raw_rows: ClassVar[bool] = False

    @abstractmethod
    def fit(self, job: Job) -> Fitted:
        """Train each of the job's replicates, with random numbers from its own seeds alone.

        Args:
            job: The training settings, and each replicate's seeds and preprocessed rows.

        Returns:
            A function that predicts for all of them, and the weights to store.
        """

    @classmethod
    def fit_together(cls, learners: Sequence[Self], jobs: Sequence[Job]) -> list[Fitted]:
        """Fit the jobs of several trials that differ only in real numbers, such as rates."""
        return [learner.fit(job) for learner, job in zip(learners, jobs, strict=True)]

    def model_inputs(self, job: Job, rows: Rows, model: Any) -> Any:
        """A copy of the preprocessed rows' inputs, in the form that this model from `Fitted.model` takes."""
        return rows.raw_inputs.copy()

    def takes_selections(self, training: Training) -> bool:
        """Whether its rows' inputs may be a `Selection` of a large array, in place of a copy."""
        return False

    def can_restore(self, weights: Weights) -> bool:
        """A learner that cannot is fitted again when it is loaded, so that loading runs no pickle."""
        return False

    def restore(self, job: Job, weights: list[Weights]) -> Fitted:
        """From what `fit` stored. The job has only a few of the training rows."""
        raise NotImplementedError

    def uses(self, training: Training) -> set[str]:
        """The training settings that it uses. A change to any other leaves it current."""
        return set()

    def settled(self, training: Training) -> Training:
        """Return the training settings as they are stored, with all that it does not use at their defaults."""
        return Training.model_validate(training.model_dump(include=self.uses(training) - PLANNED))

    def check(self, training: Training, classes: bool) -> None:
        """Refuse, before anything runs, settings or a kind of target that cannot work."""

    def group(self, training: Training) -> int:
        """How many replicates make one work item, unless the settings say."""
        return 1

    def option_names(self) -> list[str]:
        return list(type(self).model_fields)

    def code(self) -> list[Any]:
        """The user's own function or class, and the objects among its options."""
        return []

    def files(self) -> list[str]:
        return []

    def imports(self, training: Training) -> list[Source]:
        """The code that its settings give, as import paths or objects."""
        return []
