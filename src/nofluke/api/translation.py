"""Turn the arguments of `nofluke.compare` into a study's settings."""

import math
import os
import reprlib
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any

import numpy as np

from nofluke.config.objects import PythonObject
from nofluke.config.params import Params, Study, SuiteTask, Variant
from nofluke.config.settings import located
from nofluke.data.arrays_task import ARRAY_KEYS
from nofluke.engine.plan.catalog import MODELS, TASKS
from nofluke.errors import UserError
from nofluke.training.learner import SHAPE_ARGUMENTS

STUDY = "comparison"
_DATA_KEYS = ("target", "time", "group", "columns", "positive")  # which may also be given beside `data`


def as_params(variants: Any, study: dict[str, Any]) -> Params:
    """Check the variants and the study's keys, and return them as params that hold the objects."""
    if not isinstance(variants, Mapping) or not variants:
        raise UserError('give the variants as a dict of names and models, such as {"mine": MyModel, "line": "linear"}')
    beside = {key: value for key in _DATA_KEYS if (value := study.pop(key, None)) is not None}
    translate = _Translation(beside)
    if isinstance(study.get("suite"), Mapping):
        study["suite"] = {name: translate.suite_task(task) for name, task in study["suite"].items()}
    with located(""):
        own = Study.model_validate(translate.study(study))
    for key in beside:
        if not any(key in data for data in (own.data, *(task.data for task in own.suite.values()))):
            takers = "a DataFrame" if key in ("target", "columns") else "a DataFrame or arrays"
            raise UserError(f"`{key}` is a setting of {takers}, and the data is no DataFrame")
    named = {}
    for name, given in variants.items():
        with located(f"variants.{name}"):
            named[str(name)] = Variant.model_validate(translate.variant(given))
    # Names need not suit DVC here.
    return Params.model_construct(studies={STUDY: own}, variants=named).completed()


class _Translation:
    def __init__(self, data_keys: dict[str, Any]) -> None:
        self._data_keys = data_keys
        self._by_label: dict[str, PythonObject] = {}

    def study(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        found = self.plain({key: value for key, value in keys.items() if key != "data"})
        return found if keys.get("data") is None else found | {"data": self._data(keys["data"])}

    def suite_task(self, given: Any) -> dict[str, Any]:
        """Translate one task of a suite, which may be given by its data alone."""
        is_study = isinstance(given, Mapping) and "task" not in given and given.keys() & SuiteTask.model_fields
        return self.study(given if is_study else {"data": given})

    def variant(self, given: Any) -> dict[str, Any]:
        keys = dict(given) if isinstance(given, Mapping) else {"model": given}
        model = keys.get("model")
        if hasattr(model, "get_params") and not isinstance(model, type):
            keys["model"] = _cloning(model)
        built_in = isinstance(model, str) and model in MODELS
        options = {"options": self.plain(keys.pop("options", {}), keep_tuples=not built_in and "like" not in keys)}
        return {"study": STUDY} | self.plain(keys) | options

    def plain(self, value: Any, keep_tuples: bool = False) -> Any:
        """Convert a value to plain data or a labelled object.

        With `keep_tuples`, as for the user's own code, a tuple stays as it is. Our own settings take it for a list.
        """
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: self.plain(item, keep_tuples or key.endswith("_options")) for key, item in value.items()}
        if isinstance(value, list) or (not keep_tuples and isinstance(value, tuple | range | np.ndarray)):
            return [self.plain(item, keep_tuples) for item in value]
        value = value.item() if isinstance(value, np.generic) else value
        value = os.fspath(value) if isinstance(value, os.PathLike) and not keep_tuples else value
        is_plain = value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
        return value if is_plain else self._labelled(value)

    def _labelled(self, value: Any) -> PythonObject:
        """Give an object its label. Two with the same name, such as two lambdas, are numbered."""
        if isinstance(value, PythonObject):
            return value
        label = name = _name_of(value)
        number = 1
        while label in self._by_label and self._by_label[label].value is not value:
            number += 1
            label = f"{name}_{number}"
        return self._by_label.setdefault(label, PythonObject(value, label))

    def _data(self, data: Any) -> dict[str, Any]:
        target = self._data_keys.get("target")
        if isinstance(data, tuple | list) and len(data) == 2 and not hasattr(data[0], "columns"):
            data = {"task": "arrays", "inputs": data[0], "targets": data[1]}
        elif isinstance(data, tuple | list) and len(data) == 2:
            data, target = _with_target(*data)
        if hasattr(data, "columns") or (target is not None and isinstance(data, str | os.PathLike)):
            data = {"task": "table", "file": data}
        if callable(data) or isinstance(data, str):
            data = {"task": data}
        if not isinstance(data, Mapping):
            raise UserError("data: give a task, (X, y), a DataFrame with `target`, or a dict with a `task`")
        data = {key: value for key, value in data.items() if value is not None}
        name = data.get("task", "table")
        settings = TASKS[name].model_fields if isinstance(name, str) and name in TASKS else {"positive"}
        beside = self._data_keys | ({} if target is None else {"target": target})
        data |= {key: value for key, value in beside.items() if key in settings}
        if name == "series" and getattr(data.get("file"), "ndim", None) == 1:
            data["file"] = _as_frame(data["file"], data.get("target"))
            data["target"] = data["file"].columns[0]
        if name == "table" and hasattr(data.get("file"), "columns"):
            data = _with_named_columns(data)
        if name == "table" and isinstance(data.get("columns"), Mapping):
            data["columns"] = {str(column): role for column, role in data["columns"].items()}
        if data.get("task") == "table" and "target" not in data:
            raise UserError('say which column to predict, as in target="price"')
        if data.get("task") == "arrays" and not data.get("file"):
            held = [key for key in ARRAY_KEYS if key in data and not isinstance(data[key], str)]
            data |= {key: self._labelled(data[key]) for key in held}
        return self.plain(data, keep_tuples=not (isinstance(data.get("task"), str) and data["task"] in TASKS))


def _name_of(value: object) -> str:
    if isinstance(value, partial):
        return _name_of(value.func)
    if isinstance(value, tuple | dict | float):
        return reprlib.repr(value)
    name = getattr(value, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(value).__name__


def _with_target(inputs: Any, targets: Any) -> tuple[Any, Any]:
    """One table from a DataFrame and its targets, which go with its rows in their order."""
    if isinstance(targets, str):
        return inputs, targets
    if np.size(targets) != len(inputs):
        raise UserError(
            f"a DataFrame needs one target for each of its {len(inputs)} rows. For more, give X as an array"
        )
    name = getattr(targets, "name", None) or "target"
    if name in inputs.columns:
        raise UserError(f"X has a column {name!r}, which is also the target's name. Drop it from X, or rename it")
    return inputs.assign(**{str(name): np.ravel(targets)}), str(name)


def _as_frame(series: Any, name: Any) -> Any:
    """Make a table of one column from a pandas Series or an array of one dimension."""
    import pandas as pd

    series = pd.Series(series)
    return series.to_frame(str(name or series.name or "value"))


def _with_named_columns(data: dict[str, Any]) -> dict[str, Any]:
    """Turn a `time` or `group` that is given as a value for each row into a column that is no input."""
    for key in ("time", "group"):
        if key in data and np.ndim(data[key]) == 1:
            frame, name = data["file"], f"({key})"
            if len(data[key]) != len(frame):
                raise UserError(f"`{key}` has {len(data[key])} values, but the table has {len(frame)} rows")
            values = getattr(data[key], "array", data[key])  # by position, and not by an index
            data = data | {"file": frame.assign(**{name: values}), key: name, "drop": [*data.get("drop", []), name]}
    return data


def _cloning(estimator: Any) -> Callable[..., Any]:
    """Return a function that makes an unfitted copy of the estimator, with the settings that it has now."""
    from sklearn.base import clone

    estimator = clone(estimator)

    def fresh(**options: Any) -> Any:
        return clone(estimator).set_params(**options)

    # A study's `tune` goes by these names.
    names = [name for name in estimator.get_params() if name.isidentifier() and not iskeyword(name)]
    named = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in names if name not in SHAPE_ARGUMENTS]
    fresh.__signature__ = Signature([*named, Parameter("_others", Parameter.VAR_KEYWORD)])  # type: ignore[attr-defined]
    fresh.__name__ = type(estimator).__name__
    return fresh
