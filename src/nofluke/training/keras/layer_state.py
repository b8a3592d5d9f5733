"""What users' own Keras layers keep in plain attributes, where Keras does not see it."""

from typing import Any

import keras
from torch import nn

from nofluke.compiler.state.paths import Paths
from nofluke.training.pytorch.module_state import ModuleState

_KERAS_SETTINGS = ("built", "name", "autocast", "activity_regularizer", "compiled", "optimizer", "loss", "history")


def layer_state(model: Any) -> ModuleState:
    holder: Any = nn.Module()
    holder.layers = [layer for layer in model._flatten_layers() if not type(layer).__module__.startswith("keras.")]
    return ModuleState(holder, _LayerPaths)


class _LayerPaths(Paths):
    def name_registered(self, module: nn.Module, path: str) -> None:
        """Name nothing. Keras's variables are stored by number, since their names depend on the process."""

    def attributes_of(self, module: nn.Module) -> dict[str, Any]:
        attributes = super().attributes_of(module)
        if not isinstance(module, keras.Layer):
            return attributes
        return {name: value for name, value in attributes.items() if name[0] != "_" and name not in _KERAS_SETTINGS}
