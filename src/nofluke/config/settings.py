"""The base of every typed block of `params.yaml`, and the wording of its errors."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from nofluke.errors import UserError, unknown


def _whole(value: Any) -> Any:
    """YAML reads `1e5` as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]
Count = Annotated[Whole, Field(ge=1, le=10**9)]
Width = Annotated[Whole, Field(ge=1, le=8192)]
RowCount = Annotated[Whole, Field(ge=2, le=10**7)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """Strictly typed, immutable, and with no room for a misspelt key."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    spacing = " (a colon needs a space after it)" if ":" in str(key) else ""
                    raise unknown(f"key{spacing}", key, cls.model_fields)
        return given


@contextmanager
def located(where: str) -> Iterator[None]:
    """Name the key under which a setting was refused."""
    try:
        yield
    except ValidationError as error:
        raise UserError("\n".join(_describe(where, problem) for problem in error.errors())) from None
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def _describe(where: str, problem: Any) -> str:
    key = ".".join(str(part) for part in (where, *problem["loc"]) if part not in ("", "[key]"))
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"should be a block of keys and values, not {reprlib.repr(problem['input'])}"
    else:
        message = f"{problem['msg'].removeprefix('Input ')}, not {reprlib.repr(problem['input'])}"
    return f"{key}: {message}" if key else message
