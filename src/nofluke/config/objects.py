"""Settings that hold a Python object: a function, a class, an array, or any other value that YAML cannot write."""

from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

PREFIX = "python:"  # in results, it sets a function named `linear` apart from the built-in model


class PythonObject:
    """An object together with the label that results and errors show for it.

    Settings are compared, hashed and copied, which an array or a module would not survive. This goes by identity.
    """

    def __init__(self, value: Any, label: str) -> None:
        self.value, self.label = value, label

    def __repr__(self) -> str:
        return self.label


def _text_or_object(*_: object) -> core_schema.CoreSchema:
    """Validate as text, since a union would report a wrong value once for each of its members."""
    return core_schema.no_info_wrap_validator_function(
        lambda given, as_text: given if isinstance(given, PythonObject) else as_text(given),
        core_schema.str_schema(strict=True),
        serialization=core_schema.simple_ser_schema("any"),
    )


# A built-in name, a path that is resolved by the process that uses it, or the object itself.
Source = Annotated[str | PythonObject, GetPydanticSchema(_text_or_object)]


def unwrapped(settings: Any) -> Any:
    """Return settings as the user's code is given them, with the objects bare."""
    if isinstance(settings, dict):
        return {key: unwrapped(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [unwrapped(value) for value in settings]
    return settings.value if isinstance(settings, PythonObject) else settings


def labelled(settings: Any) -> Any:
    """Return settings as results hold them, with a label in place of each object."""
    if isinstance(settings, dict):
        return {key: labelled(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [labelled(value) for value in settings]
    return PREFIX + settings.label if isinstance(settings, PythonObject) else settings
