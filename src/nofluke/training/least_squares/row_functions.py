"""A module's output for one row, and its derivatives, as functions of a flat vector of weights."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.stepping.mapping import Mapped
from nofluke.training.batches import Batch
from nofluke.training.learner import COMPILED, plain_loop
from nofluke.training.pytorch.trainable import Trainable

RowFunction = Callable[[Trainable, Tensor, Batch], list[Tensor]]


class RowFunctions:
    """Both take [replicates, weights] and [replicates, rows, ...], and give [replicates, rows, ...]."""

    def __init__(self, trainables: list[Trainable], example: Batch) -> None:
        self._trainables, self._example = trainables, example.take(slice(1))._replace(scored=None)
        for trainable in trainables:
            trainable.model.eval()
        self._flat = [nn.utils.parameters_to_vector(own.parameters()).detach() for own in trainables]
        self._compiled: dict[RowFunction, Mapped] = {}
        try:
            self._compiled = {function: self._compile(function) for function in (_output, _derivatives)}
            self.method = COMPILED
        except CannotCompile as reason:
            self.method = plain_loop(str(reason))

    def outputs(self, flat: Tensor, rows: Batch) -> Tensor:
        return self._map(_output, flat, rows)[0]

    def derivatives(self, flat: Tensor, rows: Batch) -> list[Tensor]:
        """Of each output value, by the weights and by any inputs that are not tokens."""
        return self._map(_derivatives, flat, rows)

    def _compile(self, function: RowFunction) -> Mapped:
        training, example = self._trainables[0].training, self._example
        if not training.compile:
            raise CannotCompile("`compile` is false")
        if training.device == "cuda":
            raise CannotCompile("a GPU gains nothing from taking one row at a time")

        def of_row(trainable: Trainable, flat: Tensor, *row: Tensor) -> list[Tensor]:
            return [own.detach() for own in function(trainable, flat, example.with_tensors(row))]

        functions = [partial(of_row, *own) for own in zip(self._trainables, self._flat, strict=True)]
        return Mapped(functions, example.tensors())

    def _map(self, function: RowFunction, flat: Tensor, rows: Batch) -> list[Tensor]:
        tensors = rows._replace(scored=None).tensors()
        if function in self._compiled:
            for home, weights in zip(self._flat, flat, strict=True):
                home.copy_(weights)
            if results := self._compiled[function](*tensors):
                return results
        by_replicate = [self._plain(function, *own) for own in zip(self._trainables, flat.cpu(), *tensors, strict=True)]
        return [torch.stack(parts).to(flat.device) for parts in zip(*by_replicate, strict=True)]

    def _plain(self, function: RowFunction, trainable: Trainable, flat: Tensor, *tensors: Tensor) -> list[Tensor]:
        def one_row(*row: Tensor) -> list[Tensor]:
            return function(trainable, flat, self._example.with_tensors([tensor[None] for tensor in row]))

        with sdpa_kernel(SDPBackend.MATH):  # the fused attention kernels cannot be mapped
            return vmap(one_row)(*(tensor.cpu() for tensor in tensors))


def _output(trainable: Trainable, flat: Tensor, row: Batch) -> list[Tensor]:
    trained = {name: weight for name, weight in trainable.model.named_parameters() if weight.requires_grad}
    parts = flat.split([weight.numel() for weight in trained.values()])
    weights = {name: part.view_as(weight) for (name, weight), part in zip(trained.items(), parts, strict=True)}
    outputs = functional_call(trainable.model, weights, (row.inputs,), {} if row.mask is None else {"mask": row.mask})
    return [trainable.shaped(outputs, row.targets).prediction[0]]


def _derivatives(trainable: Trainable, flat: Tensor, row: Batch) -> list[Tensor]:
    def values(flat: Tensor, inputs: Tensor) -> Tensor:
        return _output(trainable, flat, row._replace(inputs=inputs[None]))[0].flatten()

    return list(jacrev(values, (0, 1) if row.inputs.is_floating_point() else (0,))(flat, row.inputs[0]))
