"""What a `run` function and a `command` share."""

import re
import reprlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nofluke.config.params import is_name
from nofluke.config.training import Training
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.models.fixed_seeds.source_lines import Seeding
from nofluke.training.learner import Fitted, Job, Learner


@dataclass(frozen=True)
class Reported:
    """What one replicate gave."""

    scores: dict[str, Array]  # a number, or one for each test row
    curves: dict[str, Array] = field(default_factory=dict)  # "step", and each logged value at those steps
    parameter_seeds: set[int] = field(default_factory=set)
    optimised: int | None = None  # the parameters that it gave to PyTorch's optimisers

    @property
    def parameters(self) -> int | None:
        """A score of that name overrides the count."""
        given = self.scores.get("parameters", np.array(np.nan))
        return int(given) if not given.ndim and np.isfinite(given) else self.optimised


@dataclass(frozen=True)
class ProgramJob:
    seeds: list[int]  # one for each replicate
    arguments: list[dict[str, Any]]  # likewise. Those of different trials differ only in real numbers
    training: Training
    on_alone: Callable[[], None]  # for when the replicates gain nothing from running together
    watching: Callable[[int], AbstractContextManager[None]]  # the files that the replicate at that place opens
    environment: Callable[[], dict[str, str]]  # the variables that do the same for another process


class Program(Learner):
    """It is given a seed and its options, and no rows."""

    takes_raw_rows = True
    arguments: dict[str, Any]  # the variant's options

    @abstractmethod
    def run(self, job: ProgramJob) -> tuple[list[Reported], str]:
        """What each replicate reported, and in a few words how they ran."""

    @abstractmethod
    def seeding(self, files: list[str]) -> Seeding:
        """How its code seeds its generators. `files` are those of the user's that it depends on."""

    def is_watched(self) -> bool:
        """Whether the files that it opens can be seen."""
        return True

    def fit(self, job: Job) -> Fitted:
        raise UserError("a `run` or `command` variant reports scores, so nofluke has no model of it to load")


def scores_in(returned: Any, source: str) -> dict[str, Array]:
    """The named numbers in what a program gave. Its other entries, such as a model's name, are no scores."""
    scores: dict[str, Array] = {}
    for key, value in _entries(returned) if isinstance(returned, Mapping) else ():
        if is_name(name := score_name(key)) and (numbers := as_numbers(value)) is not None:
            if name in scores:
                raise UserError(f"{source} gave two scores that are both read as {name}: rename one")
            scores[name] = numbers
    if not scores:
        raise UserError(
            f'{source} gave {reprlib.repr(returned)}. It should give numbers under names, as in {{"val_loss": 0.3}}'
        )
    return scores


def require_scores(variant: str, scores: Mapping[str, Array], names: set[str]) -> None:
    if missing := names - scores.keys():
        raise UserError(f"{variant} gives no score named {min(missing)}. It gives: {', '.join(sorted(scores))}")


def score_name(key: str) -> str:
    """`val/Loss` is `val_loss`, which suits DVC and MLflow."""
    return re.sub(r"[^a-z0-9_]+", "_", key.lower()).strip("_")


def _entries(named: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in named.items():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}_")
        else:
            yield f"{prefix}{key}", value


def as_numbers(value: Any) -> Array | None:
    """One number or a column of them, from a list, an array or a tensor. None, which JSON has for NaN, is NaN."""
    if isinstance(value, list | tuple):
        value = [row.item() if hasattr(row, "detach") and row.numel() == 1 else row for row in value]
        value = [np.nan if row is None else row for row in value]
    elif hasattr(value, "detach"):
        value = value.detach().cpu().double()
    try:
        numbers = np.array(np.nan if value is None else value)
    except ValueError, TypeError, RuntimeError:  # ragged, or of other objects
        return None
    if numbers.dtype.kind not in "biuf" or not numbers.size or numbers.squeeze().ndim > 1:
        return None
    return numbers.squeeze().astype(np.float64)
