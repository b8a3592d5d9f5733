"""The `data` block of a study on a table."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nofluke.config.objects import Source
from nofluke.config.settings import Settings, Share, Whole
from nofluke.data.classes import Label
from nofluke.data.rows import DateOrder
from nofluke.data.task import optional
from nofluke.errors import UserError

# YAML reads `-1` and `2020` as numbers.
ColumnName = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Role = Literal["number", "category", "date", "text", "identifier"]


class TableSettings(Settings):
    file: Source  # or a DataFrame
    target: ColumnName
    kind: Literal["regression", "classification"] | None = None  # by the target, unless given
    drop: list[ColumnName] = []
    group: ColumnName | None = None
    time: ColumnName | None = None
    splits: str | None = None
    repeats: Literal["together", "apart"] = "together"
    test_share: Annotated[Share, Field(gt=0)] = 0.2
    decimal: Literal[".", ","] | None = None
    dates: DateOrder | None = None
    na: Literal["class", "missing"] | None = optional()  # in the target
    columns: dict[ColumnName, Role] = optional({})
    positive: Label | None = optional()
    gap: Annotated[Whole, Field(ge=0)] = optional(0)  # in times, between the training rows and the test rows
    independent_rows: bool = optional(False)  # even if some are shifted copies of others

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.splits and self.time:
            raise UserError("give `splits` or `time`, not both")
        if self.gap and not self.time:
            raise UserError("a `gap` lies between earlier and later rows, so give their `time`")
        return self
