"""A fitted scikit-learn estimator as arrays, in skops's format, which runs no code when it is loaded."""

import io
import re
import sys
import zipfile
from typing import Any

import numpy as np
import sklearn

from nofluke.training.learner import Weights

_TRUSTED = ["sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"]
_FOR_PYTORCH = "sklearn.externals.array_api_compat.torch"
_ADDRESS = re.compile(r'(?<="__id__": )\d+|(?<="file": ")[\w-]+')


def _import_skops() -> Any:
    """Its import walks through all of scikit-learn's packages. One of them would spend a second importing PyTorch."""
    hidden = sys.modules.setdefault(_FOR_PYTORCH, None) is None  # type: ignore[arg-type]
    try:
        import skops.io
    finally:
        if hidden:
            del sys.modules[_FOR_PYTORCH]
    return skops.io


_skops = _import_skops()


def as_weights(estimator: Any) -> Weights:
    """skops names each part by its address in memory. Numbered in turn, they have the same bytes in every run."""
    numbers: dict[str, str] = {}

    def renumber(address: str) -> str:
        return numbers.setdefault(address, str(len(numbers) + 1))

    saved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(_skops.dumps(estimator))) as source, zipfile.ZipFile(saved, "w") as target:
        schema = _ADDRESS.sub(lambda found: renumber(found[0]), source.read("schema.json").decode())
        target.writestr(zipfile.ZipInfo("schema.json"), schema, zipfile.ZIP_DEFLATED)
        for name in (member for member in source.namelist() if member != "schema.json"):
            address, _, kind = name.partition(".")
            target.writestr(zipfile.ZipInfo(f"{renumber(address)}.{kind}"), source.read(name))
    return {_name(): np.frombuffer(saved.getvalue(), dtype=np.uint8)}


def is_loadable(weights: Weights) -> bool:
    """scikit-learn reads only what its own version has saved."""
    return _name() in weights


def from_weights(weights: Weights) -> Any:
    return _skops.loads(weights[_name()].tobytes(), trusted=_TRUSTED)


def _name() -> str:
    return f"skops, scikit-learn {sklearn.__version__}"
