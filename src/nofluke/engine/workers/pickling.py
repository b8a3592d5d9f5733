"""Send a running program's functions and classes to workers that start afresh."""

import inspect
import io
import pickle
from annotationlib import Format, ForwardRef, get_annotations
from dataclasses import dataclass
from typing import Any

import cloudpickle
import loky.backend.reduction

from nofluke.data.shared_arrays import Selection

loky.backend.reduction.register(Selection, Selection.reduce_for_this_machine)


@dataclass
class Parcel:
    """Objects for a new process. A forked one inherits them, and any other gets them by cloudpickle."""

    objects: Any

    def __reduce__(self) -> tuple[Any, ...]:
        written = io.BytesIO()
        _Pickler(written).dump(self.objects)
        return _unpack, (written.getvalue(),)


def _unpack(pickled: bytes) -> Parcel:
    return Parcel(pickle.loads(pickled))


class _Pickler(cloudpickle.Pickler):
    """cloudpickle evaluates annotations, which may name what only a type checker imports. Those go as text."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ForwardRef):  # the type of a dataclass's field, which holds all of its module's globals
            return ForwardRef, (value.__forward_arg__,)
        if not inspect.isfunction(value) or _has_defined_annotations(value):
            return super().reducer_override(value)
        annotate = value.__annotate__
        value.__annotations__ = get_annotations(value, format=Format.STRING)
        try:
            return super().reducer_override(value)
        finally:
            value.__annotate__ = annotate


def _has_defined_annotations(function: Any) -> bool:
    try:
        get_annotations(function)
    except Exception:  # an annotation is any expression
        return False
    return True
