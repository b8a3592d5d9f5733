"""The interface of a task."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from nofluke.config.imports import load
from nofluke.config.settings import Settings
from nofluke.config.units import Sampling
from nofluke.rows import Array, Problem, Rows, Seeds, Splits, seed_libraries

# Predicts for the second rows, given the training rows, without learning from their inputs.
Guess = Callable[[Rows, Rows, np.random.Generator], Array]


@dataclass(frozen=True)
class Metric:
    """`score(predicted, target)` gets numbers, or class probabilities on a last axis and class indices."""

    score: Callable[..., Any]
    higher_is_better: bool = False
    scale: Literal["ratio", "difference"] = "ratio"  # how two scores are compared
    floor: float = 1e-12  # below which a ratio sees no difference
    constant: Literal["mean", "median"] = "mean"  # the best constant prediction


class Task(Settings):
    """A source of rows. Its fields are the keys of a study's `data` block."""

    figures: ClassVar[str] = "nofluke.report.tasks.general:figures"  # what draws its predictions

    @abstractmethod
    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        """One replicate's rows."""

    @abstractmethod
    def standard_metrics(self) -> list[str]:
        """Names from `nofluke.scoring.metrics`."""

    def values(self) -> int:
        """About how many numbers a replicate's rows hold, where that is known beforehand."""
        return 0

    def own_metrics(self) -> dict[str, Metric]:
        return {}

    def problem(self) -> Problem:
        return Problem()

    def is_classification(self) -> bool:
        """Known without reading any file."""
        return bool(self.problem().classes)

    def test_sets(self) -> dict[str, dict[str, Any]]:
        """The sets besides "train" and "test", each with the settings that tell it apart."""
        return {}

    def guesses(self) -> dict[str, Guess]:
        """Further baselines, or a `random_guess` of its own."""
        return {}

    def table(self) -> Any:
        """A DataFrame that all replicates share. Where there is one, `sample` gives row numbers as inputs."""
        return None

    def read_inputs(self, cells: Array) -> Array:
        """[rows, values] numbers from a file to predict for, as this task's rows would hold them."""
        return cells

    def describe_predictions(self, predicted: Array) -> dict[str, Array] | None:
        """Named columns for predictions, where a plain listing of their values would not do."""
        return None

    def files(self) -> list[str]:
        return []

    def imports(self) -> list[str]:
        """Code that it reaches by import path."""
        return []


def build_task(sampling: Sampling) -> Task:
    return load(sampling.task).model_validate(sampling.options)


def sample_replicate(task: Task, seed: int, replicate: int, replicates: int) -> Splits:
    """With one fixed split, every replicate gets the first one's rows."""
    source = 0 if task.problem().design == "fixed" else replicate
    seeds = Seeds(seed, source)
    seed_libraries(seeds.integer("data"))  # for a task that draws from the global generators
    return task.sample(seeds.rng("data"), source, replicates)
