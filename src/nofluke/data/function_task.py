"""A user's own task: a function that draws as many rows as it is asked for, or that returns a whole finite set."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from nofluke.config.imports import load, named_files, option_names, parameters_of, user_code
from nofluke.config.objects import Source, unwrapped
from nofluke.config.settings import RowCount, Share
from nofluke.data import splits
from nofluke.data.classes import FOR_CLASSES, Classes, LossKind, from_one_hot, implied_by_losses, positive_index
from nofluke.data.given_rows import Symbols, as_array, checked_rows
from nofluke.data.overlap import row_keys
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata
from nofluke.data.seeds import seed_libraries
from nofluke.data.shifted_copies import refuse_random_split
from nofluke.data.task import Task, default_metrics, optional
from nofluke.errors import UserError

SetName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


def takes_rows(block: dict[str, Any]) -> bool:
    """Whether a `data` block's function has an argument for the number of rows: `rows`, or else its second."""
    parameters = parameters_of(load(block["function"]))
    if any(parameter.name == "rows" or parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return True
    free = [
        parameter
        for parameter in parameters[:2]
        if parameter.name not in (*block, "split") and parameter.kind != parameter.VAR_KEYWORD
    ]
    return len(free) == 2 and (free[1].default is free[1].empty or bool(block.keys() & {"train_rows", "test_rows"}))


class _UserTask(Task):
    """A task given by a user's function, whose options are the keys of the `data` block that are not fields."""

    model_config = ConfigDict(extra="allow")

    function: Source
    classes: Symbols | Literal[0] | None = None
    one_hot_targets: bool = optional(False)
    vocabulary: Symbols | None = None
    tests: dict[SetName, dict[str, Any]] = {}

    @model_validator(mode="after")
    def _options_are_known(self) -> Self:
        if reserved := self.tests.keys() & {"train", "test", "validation"}:
            raise UserError(f"a further test set cannot be named {reserved.pop()!r}")
        for options in (self._options(), *self.tests.values()):
            option_names(load(self.function), options)
        return self

    def _options(self) -> dict[str, Any]:
        """Return the function's options, with `positive` only if it has an argument of that name."""
        options = dict(self.model_extra or {})
        if "positive" in options and all(
            parameter.name != "positive" for parameter in parameters_of(load(self.function))
        ):
            del options["positive"]
        return options

    def _positive(self) -> int | None:
        """Return the positive class's index: the one that the study names, or else 1 if there are two."""
        named = None if "positive" in self._options() else (self.model_extra or {}).get("positive")
        if named is None:
            return 1 if self.classes == 2 else None
        return positive_index(named, list(range(self.classes or 0)))

    def imports(self) -> list[Source]:
        return [self.function]

    def files(self) -> list[str]:
        return named_files([self.model_extra, self.tests])

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(
            labels=list(range(self.classes or 0)),
            vocabulary=self.vocabulary,
            positive=self._positive(),
            one_hot_targets=self.one_hot_targets,
        )

    def test_sets(self) -> dict[str, dict[str, Any]]:
        return self.tests

    def standard_metrics(self) -> list[str]:
        return default_metrics(bool(self.classes))

    def preferred_metrics(self) -> list[str]:
        return self._classes.preferred_metrics() if self.classes else []

    def implied_settings(self, losses: set[LossKind]) -> dict[str, Any]:
        if self.one_hot_targets:
            as_given = self.model_copy(update={"one_hot_targets": False})
            return {} if self.classes else {"classes": as_given._typical_rows.targets.shape[-1]}
        if self.classes or losses & {*FOR_CLASSES, "unknown"}:
            return implied_by_losses(self._typical_rows.targets, self.classes, losses)
        return {}

    def notes(self) -> list[str]:
        return self._classes.notes() if self.classes and (self._classes.are_skewed or self._positive() == 0) else []

    @abstractmethod
    def _draw_typical_rows(self) -> Rows: ...

    @cached_property
    def _typical_rows(self) -> Rows:
        return self._draw_typical_rows()

    @cached_property
    def _classes(self) -> Classes:
        return Classes.of(list(range(self.classes or 0)), self._typical_rows, self._positive())

    @cached_property
    def _asks_for_split(self) -> bool:
        """Whether the function wants each set's name. An argument such as `split=0.8` is only an option."""
        defaults = [parameter.default for parameter in parameters_of(load(self.function)) if parameter.name == "split"]
        return any(not isinstance(default, int | float) for default in defaults) and "split" not in (
            self.model_extra or {}
        )

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Rows:
        keywords |= {"split": name} if self._asks_for_split else {}
        options = unwrapped(self._options() | self.tests.get(name, {}))
        with user_code(str(self.function)):
            returned = load(self.function)(*arguments, **keywords | options)
            if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
                raise UserError(f"{self.function} must return (inputs, targets) or (inputs, targets, mask)")
            parts = [as_array(part) for part in returned]
        parts[1] = from_one_hot(parts[1]) if self.one_hot_targets else parts[1]
        return checked_rows(parts, f"{self.function} returned", self.classes, self.vocabulary)


class FunctionTask(_UserTask):
    """`function(rng, rows, **options)` returns `inputs, targets` or `inputs, targets, mask`."""

    train_rows: RowCount = 1000
    test_rows: RowCount = 1000

    def values(self) -> int:
        return 2 * (self.train_rows + self.test_rows * (1 + len(self.tests)))  # at the least

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        names = ["train", "test", *self.tests]
        return {name: self._draw(name, stream) for name, stream in zip(names, rng.spawn(len(names)), strict=True)}

    def _draw_typical_rows(self) -> Rows:
        seed_libraries(0)
        return self._draw("train", np.random.default_rng(0))

    def _draw(self, name: str, rng: np.random.Generator) -> Rows:
        count = self.train_rows if name == "train" else self.test_rows
        names = [parameter.name for parameter in parameters_of(load(self.function))]
        if "rows" in names and names.index("rows") != 1:
            rows = self._call(name, rows=count, **({"rng": rng} if "rng" in names else {}))
        else:
            rows = self._call(name, rng, count)
        if len(rows) != count:
            raise UserError(f"{self.function} returned inputs of shape {rows.inputs.shape} when asked for {count} rows")
        return rows


class FiniteTask(_UserTask):
    """`function(**options)` returns the whole set. With a `split` argument, it returns each set by itself."""

    test_share: Annotated[Share, Field(gt=0)] = 0.2
    independent_rows: bool = optional(False)  # even if some are shifted copies of others

    @model_validator(mode="before")
    @classmethod
    def _has_no_row_counts(cls, given: Any) -> Any:
        if given.keys() & {"train_rows", "test_rows"}:
            raise UserError(
                f"{given['function']} has no `rows` argument, so it returns a whole set. "
                "Give `test_share` in place of `train_rows` and `test_rows`."
            )
        return given

    def metadata(self) -> TaskMetadata:
        return super().metadata().model_copy(update={"design": "fixed" if self._asks_for_split else "finite"})

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        if self._asks_for_split:
            return self._sets
        whole = self._sets["train"]
        split = splits.at_random(splits.shuffled(self._copies, np.zeros(len(whole)), rng), self.test_share)
        return self._sets | split.of(whole)

    def _draw_typical_rows(self) -> Rows:
        return self._sets["train"]

    @cached_property
    def _sets(self) -> Splits:
        """The function's sets of rows, which are the same for every replicate even if it draws random numbers."""
        names, sets = ["train", "test", *self.tests] if self._asks_for_split else ["train", *self.tests], {}
        takes_rng = any(parameter.name == "rng" for parameter in parameters_of(load(self.function)))
        for seed, name in enumerate(names):
            seed_libraries(seed)
            sets[name] = self._call(name, **({"rng": np.random.default_rng(seed)} if takes_rng else {}))
        return sets

    @cached_property
    def _copies(self) -> Array:
        if not self.independent_rows:
            refuse_random_split(
                self._sets["train"].inputs,
                None,
                "Give the function a `split` argument and split them in time, or use the `series` task. "
                "If they are no series, say `independent_rows: true`.",
            )
        return np.unique(row_keys(self._sets["train"]), return_inverse=True)[1]
