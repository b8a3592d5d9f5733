"""A function may put the same module, such as a pretrained backbone, into every model that it builds."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from nofluke.errors import UserError


def with_own_copies(model: nn.Module, other: nn.Module) -> nn.Module:
    """Copy what it shares with another model, or each replicate would go on training where the last one stopped."""
    modules = set(map(id, other.modules()))
    storages = set(map(_storage, (*other.parameters(), *other.buffers())))
    copies: dict[int, Any] = {}  # so that tied weights stay tied

    def own(module: nn.Module) -> nn.Module:
        if id(module) in modules:
            return deepcopy(module, copies)
        for name, child in list(module._modules.items()):
            if child is not None and (copy := own(child)) is not child:
                setattr(module, name, copy)
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and _storage(tensor) in storages:
                setattr(module, name, deepcopy(tensor, copies))
        return module

    return own(model)


def refuse_shared_layers(model: Any, other: Any) -> None:
    """Raise if two Keras models share a layer, which cannot be copied once it is connected."""
    others = set(map(id, other._flatten_layers()))
    for layer in (inner for inner in model._flatten_layers() if id(inner) in others):
        if layer.trainable_weights or (layer.trainable and not layer.built):
            raise UserError(
                f"every replicate would go on training the same layer, {layer.name}. "
                "Build or load it inside the model's function, or freeze it."
            )


def _storage(tensor: Tensor) -> int:
    has_one = tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor) and tensor.numel()
    return tensor.untyped_storage().data_ptr() if has_one else id(tensor)
