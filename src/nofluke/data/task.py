"""The interface of a task."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from nofluke.config.objects import Source
from nofluke.config.settings import Settings
from nofluke.data.classes import LossKind
from nofluke.data.probabilities import Predictions
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata, attach, check_size
from nofluke.data.seeds import Seeds, seed_libraries

# Predicts for the second rows, given the training rows, without learning from their inputs.
Baseline = Callable[[Rows, Rows, np.random.Generator], Predictions]


@dataclass(frozen=True)
class Metric:
    """A score, and how to compare two of them.

    `score(predicted, target)` gets numbers, or class probabilities on a last axis and class indices.
    """

    score: Callable[..., Any]
    higher_is_better: bool = False
    scale: Literal["ratio", "difference"] = "ratio"  # how two scores are compared
    floor: float = 1e-12  # the share of the constant baseline's score below which a ratio sees no difference
    constant: Literal["mean", "median"] = "mean"  # the best constant prediction
    needs: Literal["summary", "each class", "all"] = "all"  # of probabilities that are too many to keep
    bounds: tuple[float, float] = (-np.inf, np.inf)  # of any score, and so of an interval for their mean


def optional(default: Any = None) -> Any:
    """A setting that is stored only where it is given, so that data from before it existed is still current."""
    return Field(default, exclude_if=lambda given: given == default)


def default_metrics(classes: bool) -> list[str]:
    return ["accuracy", "log_loss"] if classes else ["mse", "rmse", "mae"]


class Task(Settings):
    """A source of rows. Its fields are the keys of a study's `data` block.

    A subclass implements `sample` and `standard_metrics`, and is given a name in `nofluke.engine.plan.catalog`.

    Example:
        class Sum(Task):
            rows: int = 100

            def sample(self, rng, replicate, replicates):
                train, test = rng.normal(size=(2, self.rows, 3))
                return {"train": Rows(train, train.sum(1)), "test": Rows(test, test.sum(1))}

            def standard_metrics(self):
                return ["mse"]
    """

    @abstractmethod
    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        """Draw one replicate's rows: "train", "test" and any further test sets.

        Args:
            rng: The replicate's own stream.
            replicate: Its number, from 0.
            replicates: How many the study has, for designs such as rolling origins.
        """

    @abstractmethod
    def standard_metrics(self) -> list[str]:
        """Name its default metrics, from those in `nofluke.stats.metrics`."""

    def preferred_metrics(self) -> list[str]:
        """Name the metrics that its rows call for, with the main one first, if the standard ones will not do."""
        return []

    def implied_settings(self, losses: set[LossKind]) -> dict[str, Any]:
        """The keys of its `data` block that say what the targets are, as far as these losses settle that."""
        return {}

    def settled(self) -> Self:
        """Return the task with what its rows decide filled in, so that later stages need not read them."""
        return self

    def values(self) -> int:
        """About how many numbers a replicate's rows hold, where that is known beforehand."""
        return 0

    def own_metrics(self) -> dict[str, Metric]:
        return {}

    def metadata(self) -> TaskMetadata:
        return TaskMetadata()

    def is_classification(self) -> bool:
        """Whether the targets are classes. A settled task knows that without reading any file."""
        return bool(self.metadata().classes)

    def test_sets(self) -> dict[str, dict[str, Any]]:
        """The sets besides "train" and "test", each with the settings that tell it apart."""
        return {}

    def baselines(self) -> dict[str, Baseline]:
        """Further baselines, or a `random_guess` of its own."""
        return {}

    def required_baselines(self) -> list[str]:
        """Those of its own baselines that a variant also has to beat, to beat guessing."""
        return []

    def table(self) -> Any:
        """A DataFrame or an array that all replicates share. `sample` then gives row numbers as inputs."""
        return None

    def read_inputs(self, cells: Array) -> Array:
        """Convert the [rows, values] numbers of a file to predict for into this task's inputs."""
        return cells

    def describe_predictions(self, predicted: Array) -> dict[str, Array] | None:
        """Named columns for predictions, where a plain listing of their values would not do."""
        return None

    def notes(self) -> list[str]:
        """Sentences about the rows that a reader of the results should know."""
        return []

    def files(self) -> list[str]:
        return []

    def imports(self) -> list[Source]:
        """The code that its settings give, as import paths or objects."""
        return []


def sample_replicate(task: Task, seed: int, replicate: int, replicates: int) -> Splits:
    """Draw one replicate's rows. With one fixed split, every replicate gets the first one's."""
    source = 0 if task.metadata().design == "fixed" else replicate
    seeds = Seeds(seed, source)
    seed_libraries(seeds.integer("data"))  # for a task that draws from the global generators
    return task.sample(seeds.rng("data"), source, replicates)


def sample_with_rows(task: Task, seed: int, replicate: int, replicates: int) -> Splits:
    """Draw one replicate's rows, with their inputs taken from any table that the replicates share."""
    return attach(sample_replicate(task, seed, replicate, replicates), task.table())


def sample_replicates(task: Task, seed: int, replicates: int) -> Iterator[Splits]:
    for replicate in range(replicates):
        splits = sample_replicate(task, seed, replicate, replicates)
        check_size(sum(rows.inputs.size + rows.targets.size for rows in splits.values()), replicates)
        yield splits
