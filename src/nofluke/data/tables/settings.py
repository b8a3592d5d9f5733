"""The `data` block of a study on a table."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nofluke.config.settings import Settings, Share
from nofluke.data.rows import DateOrder
from nofluke.errors import UserError

# YAML reads `-1` and `2020` as numbers.
ColumnName = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class TableSettings(Settings):
    file: str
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
    na: Literal["class", "missing"] | None = Field(None, exclude_if=lambda given: given is None)  # in the target

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.splits and self.time:
            raise UserError("give `splits` or `time`, not both")
        return self
