"""What kind of targets each of a study's losses is made for."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from nofluke.config.imports import is_code, load
from nofluke.config.objects import Source
from nofluke.config.params import Study, Variant, merge_training
from nofluke.data.classes import LossKind
from nofluke.errors import UserError

_STOCK_MODULES = ("torch.nn.modules.loss", "torch.nn.functional", "keras.src.losses.losses")
# PyTorch's and Keras's, as classes and as functions: in lower case, without underscores or a last "loss".
_STOCK_LOSSES: dict[LossKind, str] = {
    "classes": "crossentropy nll multimargin categoricalcrossentropy sparsecategoricalcrossentropy "
    "categoricalfocalcrossentropy categoricalhinge",
    "logits of labels": "bcewithlogits binarycrossentropywithlogits multilabelsoftmargin",
    "labels": "bce binarycrossentropy binaryfocalcrossentropy",
}


def loss_kinds(study: Study, variants: Iterable[Variant]) -> set[LossKind]:
    return {_kind(loss) for variant in variants for loss in _losses(study, variant) if loss}


def _losses(study: Study, variant: Variant) -> Iterator[Any]:
    yield merge_training(study.training, variant.training).get("loss")
    for grid in (study.tune, variant.tune, variant.sweep):
        yield from (*grid.get("loss", []), *grid.get("training.loss", []))


def _kind(name: Source) -> LossKind:
    if not is_code(name):
        return "classes" if name == "cross_entropy" else "quantities"
    try:
        loss: Any = load(name)
    except UserError:  # which is raised again, and located, when the variant is checked
        return "quantities"
    while isinstance(loss, partial):
        loss = loss.func
    source = loss if hasattr(loss, "__name__") else type(loss)
    for owner in getattr(source, "__mro__", [source]):
        if str(owner.__module__).startswith(_STOCK_MODULES) and not owner.__name__.startswith("_"):
            title = owner.__name__.lower().replace("_", "").removesuffix("loss")
            return next((kind for kind, names in _STOCK_LOSSES.items() if title in names.split()), "quantities")
    return "unknown"
