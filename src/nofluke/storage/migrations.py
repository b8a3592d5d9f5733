"""Read what earlier formats stored as if it were in today's. No file is ever rewritten."""

import hashlib
from typing import Any

from pydantic_core import to_json

from nofluke.config.units import TrainUnit
from nofluke.rows import Array


def upgraded_run(about: dict[str, Any]) -> dict[str, Any]:
    if about["format"] == 1:
        about["fingerprint"] = hashlib.sha256(to_json(about["unit"], indent=1) + b"\n").hexdigest()[:16]
        for point in about["unit"]["points"]:
            point["training"]["compile"] = point["training"]["compile"] is not False
    return about


def upgraded_weights(weights: dict[str, Array], stored_format: int, unit: TrainUnit, point: int) -> dict[str, Array]:
    """Format 1 kept the Transformer's tokens as [width, tokens]."""
    if stored_format > 1 or not unit.learner.endswith(":Transformer"):
        return weights
    width = unit.points[point].options["width"]

    def tokens_first(values: Array) -> Array:
        return values.reshape(width, -1, *values.shape[1:]).swapaxes(0, 1).reshape(values.shape)

    changed = {name: weights[name].T for name in weights.keys() & {"table", "embedding.frequencies"}}
    changed["head.layers.0.weight"] = tokens_first(weights["head.layers.0.weight"].T).T
    if "embedding.bias" in weights:
        one_for_each_feature = weights["embedding.bias"].ndim == 2
        for name in ("embedding.weight", "embedding.bias"):
            changed[name] = weights[name].T if one_for_each_feature else tokens_first(weights[name])
    return weights | changed
