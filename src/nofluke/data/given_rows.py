"""Check the arrays that a user's function or file gives, and bring them into the types that models take."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nofluke.config.settings import Count
from nofluke.data.rows import Array, Rows
from nofluke.errors import UserError

Symbols = Annotated[Count, Field(ge=2, le=100_000)]


def as_array(values: Any) -> Array:
    """Also from a tensor, a list or a pandas object."""
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    return np.array(array.tolist()) if array.dtype.kind == "O" else array


def checked_rows(parts: list[Array], source: str, classes: int | None, vocabulary: int | None) -> Rows:
    """From inputs, targets and perhaps a mask. `source` starts any message, as in "m.py:task returned"."""
    inputs, targets, *mask = parts
    rows = Rows(inputs, targets, mask[0].astype(bool) if mask else None)
    if complaint := _complaint(rows, classes, vocabulary):
        raise UserError(f"{source} {complaint}")
    return Rows(
        (inputs[:, None] if inputs.ndim == 1 else inputs).astype(np.int64 if vocabulary else np.float32),
        targets.astype(np.int64 if classes else np.float32),
        rows.mask,
    )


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
    if vocabulary and rows.inputs.min() < 0:
        return "negative tokens; pad with any token, and mark the padding in a mask"
    if rows.mask is not None and rows.mask.shape != rows.inputs.shape[:2]:
        return f"a mask of shape {rows.mask.shape} for inputs of shape {rows.inputs.shape}"
    return None
