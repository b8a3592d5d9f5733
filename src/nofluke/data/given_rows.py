"""Check the arrays that a user's function or file gives, and bring them into the types that models take."""

from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nofluke.config.settings import Count
from nofluke.data.rows import Array, Rows, check_size
from nofluke.errors import UserError

Symbols = Annotated[Count, Field(ge=2, le=100_000)]


def as_array(values: Any) -> Array:
    """Convert an array, a tensor, a list, a sparse matrix or a pandas object to a NumPy array."""
    if hasattr(values, "toarray"):
        check_size(prod(values.shape))
        return values.toarray()
    if getattr(getattr(values, "dtype", None), "tz", None):  # NumPy has no time zones
        return np.asarray(values, dtype="datetime64[us]")
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if array.dtype.kind != "O":
        return array
    if len({isinstance(value, str) for value in array.flat}) > 1:  # NumPy would turn a NaN into the text "nan"
        odd = next(value for value in array.flat if not isinstance(value, str))
        raise UserError(f"an array holds {odd} among its text. Leave those rows out, or give the data as a DataFrame")
    return np.array(array.tolist())


def checked_rows(
    parts: list[Array], source: str, classes: int | None, vocabulary: int | None, copy: bool = True
) -> Rows:
    """Check inputs, targets and perhaps a mask, and return them as rows.

    `source` starts any message, as in "m.py:task returned".
    """
    inputs, targets, *mask = parts
    rows = Rows(inputs, targets, mask[0].astype(bool) if mask else None)
    if complaint := _complaint(rows, classes, vocabulary):
        raise UserError(f"{source} {complaint}")
    inputs = inputs[:, None] if inputs.ndim == 1 else inputs
    return Rows(
        inputs.astype(np.int64, copy=copy) if vocabulary else as_reals(inputs, copy),
        targets.astype(np.int64) if classes else as_reals(targets),
        rows.mask,
    )


def as_reals(values: Array, copy: bool = True) -> Array:
    """Convert to float32, or to float64 if that would round away how a feature varies, as for times in seconds."""
    if np.can_cast(values.dtype, np.float32):
        return values.astype(np.float32, copy=copy)
    axes = tuple(range(max(1, values.ndim - 1)))
    lowest, highest = values.min(axes).astype(np.float64), values.max(axes).astype(np.float64)
    blurred = (lowest < highest) & (highest - lowest < 1e-3 * np.abs(highest))
    return values.astype(np.float64 if blurred.any() else np.float32)


def _complaint(rows: Rows, classes: int | None, vocabulary: int | None) -> str | None:
    if not rows.inputs.ndim or not rows.inputs.size or rows.inputs.shape[:1] != rows.targets.shape[:1]:
        return (
            f"inputs of shape {rows.inputs.shape} and targets of shape {rows.targets.shape}, not one of each for a row"
        )
    for name, values, key, symbols in [
        ("inputs", rows.inputs, "vocabulary", vocabulary),
        ("targets", rows.targets, "classes", classes),
    ]:
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            return f"{name} that are not all finite numbers"
        if symbols and ((values.dtype.kind == "f" and (values % 1).any()) or values.max() >= symbols):
            return f"{name} up to {values.max()}, but `{key}: {symbols}` needs whole numbers below that"
    if classes and (classes == 2 or rows.targets.ndim == 1) and rows.targets.min() < 0:
        labels = np.unique(rows.targets)
        if len(labels) == classes and (classes > 2 or labels[-1] == 1):
            return f"the classes {labels.tolist()}, but a negative class is not scored. Number them from 0"
    if vocabulary and rows.inputs.min() < 0:
        return "negative tokens; pad with any token, and mark the padding in a mask"
    if rows.mask is not None and rows.mask.shape != rows.inputs.shape[:2]:
        return f"a mask of shape {rows.mask.shape} for inputs of shape {rows.inputs.shape}"
    return None
