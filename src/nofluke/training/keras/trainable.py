"""A Keras model on the torch backend, trained by its own `train_step` and one of Keras's optimisers."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import torch
from keras.src.backend.common import global_state
from torch import Tensor

from nofluke.config.imports import accepted, is_code, load, parameters_of
from nofluke.config.objects import unwrapped
from nofluke.config.training import Training
from nofluke.errors import UserError
from nofluke.training.batches import Batch
from nofluke.training.keras.layer_state import layer_state
from nofluke.training.learner import Weights
from nofluke.training.pytorch.outputs import Outputs
from nofluke.training.pytorch.trainable import Rates, Setup, Trainable
from nofluke.training.pytorch.user_optimizers import PARAMETERS
from nofluke.training.schedules import has_scheduler

_POLICIES = {"float32": "float32", "float64": "float64", "bfloat16": "mixed_bfloat16"}
_STEP_METHODS = ("train_step", "compute_loss")


@contextmanager
def keras_building(training: Training, device: str, seed: int) -> Iterator[None]:
    if keras.backend.backend() != "torch":
        raise UserError("Keras was imported with another backend: set KERAS_BACKEND=torch")
    keras.utils.set_random_seed(seed)
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(_POLICIES[training.precision])
    try:
        with keras.device(device), _same_names():
            yield
    finally:
        keras.config.set_dtype_policy(policy)


class _Serials(defaultdict[str, int]):
    def __contains__(self, name: object) -> bool:
        return True  # so that no name is bare, as that of a layer which the user has made before may be


@contextmanager
def _same_names() -> Iterator[None]:
    """Make Keras give every replicate's objects the same names.

    Keras numbers its objects throughout a process, and replicates with other names could not share a recording.
    """
    serials = global_state.get_global_attribute("object_name_uids")
    global_state.set_global_attribute("object_name_uids", _Serials(lambda: 1000))
    try:
        yield
    finally:
        global_state.set_global_attribute("object_name_uids", serials)


class KerasTrainable(Trainable):
    varying = frozenset(["seed", "_nodes"])

    def __init__(self, model: Any, setup: Setup) -> None:
        if not isinstance(model, keras.Model):
            raise UserError(f"a {type(model).__name__} is no Keras model: put it in a keras.Sequential")
        example = setup.example
        self._batch: Batch | None = None  # while the model is being called
        if not model.built:
            model(example.inputs, **accepted(model.call, training=False))
        # Numbered, since Keras names layers by how many the process has made.
        self._variables = {f"trained.{n}": variable for n, variable in enumerate(model.trainable_variables)}
        self._variables |= {f"kept.{n}": variable for n, variable in enumerate(model.non_trainable_variables)}
        weights = set(map(id, model.weights))
        self.seed_states = [variable.value for variable in model.variables if id(variable) not in weights]
        super().__init__(model, setup)
        self._takes_mask = bool(accepted(model.call, mask=None))
        # Layers finish setting themselves up in their first call, which must not count as training.
        untouched, outputs = self._keras_weights(), self._call(example)
        self._load_keras_weights(untouched)
        self._attributes = layer_state(model)
        own_step = any(getattr(type(model), name) is not getattr(keras.Model, name) for name in _STEP_METHODS)
        # Keras would apply the loss to each of several outputs, so its step is shown the prediction alone.
        self._hides_outputs, self._returned = not isinstance(outputs, Tensor) and not own_step, None
        if self._hides_outputs:
            outputs = self._only_prediction(outputs, example)
        self._example, self._returned = (example, keras.tree.map_structure(Tensor.detach, outputs)), None

    def _make_optimizer(self) -> None:
        if has_scheduler(self.training):
            raise UserError("a Keras model cannot use a PyTorch scheduler: give `schedule` a function of the step")
        with keras.device(self.device), _same_names():
            optimizer = _optimizer(self.model, self.training)
            own = is_code(self.training.optimizer)
            self.base_rates = (float(optimizer.learning_rate) if own else self.training.lr,)
            self.model.compile(optimizer, _Loss(self._batch_loss), jit_compile=False, auto_scale_loss=False)
            optimizer.build(self.model.trainable_variables)
        example, outputs = self._example
        with self._calling(example), torch.no_grad(), _same_names():
            self._batch = None
            keras.Model.compute_loss(self.model, example.inputs, example.targets, outputs)  # which builds the loss

    def step(self, batch: Batch, rates: Rates) -> Tensor:
        with self._calling(batch, self._hides_outputs):
            if rates is not None:
                self.model.optimizer.learning_rate = rates[0]
            self.model.reset_metrics()  # or the loss would be a running mean
            logs = self.model.train_step((batch.inputs, batch.targets))
        self.model.zero_grad()  # so that a compiled step need not keep the gradients
        return torch.as_tensor(logs.get("loss", next(iter(logs.values())))).detach()

    def _finalise_weights(self) -> None:
        with keras.device(self.device):  # as in `fit`, this puts in the averages that `use_ema` has kept
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)

    def outputs(self, batch: Batch) -> Outputs:
        return self.shaped(self._call(batch), batch.targets)

    def parameters(self) -> list[Tensor]:
        return [variable.value for variable in self.model.trainable_variables]

    def weights(self) -> Weights:
        return self._keras_weights() | self._attributes.save()

    def load(self, weights: Weights) -> None:
        self._load_keras_weights(weights)
        self._attributes.load(weights, self.device)

    def _keras_weights(self) -> Weights:
        buffers = {f"buffer.{n}": buffer.numpy(force=True).copy() for n, buffer in enumerate(self.model.buffers())}
        return {name: variable.numpy().copy() for name, variable in self._variables.items()} | buffers

    def _load_keras_weights(self, weights: Weights) -> None:
        with keras.device(self.device):
            for name, variable in self._variables.items():
                variable.assign(weights[name])
        for n, buffer in enumerate(self.model.buffers()):  # of PyTorch modules inside it
            if f"buffer.{n}" in weights:
                buffer.copy_(torch.tensor(weights[f"buffer.{n}"]))

    def _call(self, batch: Batch) -> Any:
        with self._calling(batch):
            return self.model(batch.inputs, **accepted(self.model.call, training=False))

    @contextmanager
    def _calling(self, batch: Batch, hide_outputs: bool = False) -> Iterator[None]:
        """Set the model up for a call on a batch. `train_step` takes no padding mask, so a hook adds it."""

        def add_mask(model: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return args, kwargs | {"mask": batch.mask}

        self._batch = batch
        with ExitStack() as hooks, keras.device(self.device):
            if self._takes_mask and batch.mask is not None:
                hooks.enter_context(self.model.register_forward_pre_hook(add_mask, with_kwargs=True))
            if hide_outputs:
                hooks.enter_context(
                    self.model.register_forward_hook(lambda *call: self._only_prediction(call[2], batch))
                )
            try:
                yield
            finally:
                self._batch = self._returned = None

    def _only_prediction(self, returned: Any, batch: Batch) -> Tensor:
        self._returned = returned
        return self.shaped(returned, batch.targets).raw

    def _batch_loss(self, targets: Tensor, outputs: Tensor) -> Tensor:
        if self._batch is None:  # Keras is only building its loss
            return torch.zeros(())
        shaped = self.shaped(outputs if self._returned is None else self._returned, targets)
        return self.loss(shaped, self._batch._replace(targets=targets), self.model)


class _Loss(keras.Loss):
    """Hands the whole batch over as it is, where Keras would cast the targets and reduce the result."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(name="loss")
        self._function = function

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> Tensor:
        return self._function(y_true, y_pred)


def _optimizer(model: Any, training: Training) -> Any:
    if is_code(training.optimizer):
        source, optimizer = load(training.optimizer), None
        first = next((parameter.name for parameter in parameters_of(source)), "")
        if first not in PARAMETERS:  # as in PyTorch's optimisers
            optimizer = source(*[model] * (first == "model"), **unwrapped(training.optimizer_options))
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise UserError("a Keras model needs one of Keras's optimisers, such as keras.optimizers:RMSprop")
        optimizer.global_clipnorm = training.clip or optimizer.global_clipnorm
        return optimizer
    options = {"weight_decay": training.weight_decay or None, "global_clipnorm": training.clip}
    if training.optimizer == "sgd":
        return keras.optimizers.SGD(training.lr, training.momentum, **options)
    options |= {"beta_1": training.betas[0], "beta_2": training.betas[1], "epsilon": training.eps}
    if training.optimizer == "adamw":
        return keras.optimizers.AdamW(training.lr, **options | {"weight_decay": training.weight_decay})
    return keras.optimizers.Adam(training.lr, **options)
