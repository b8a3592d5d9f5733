"""A stack: a group of replicates whose weights are the rows of one buffer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from nofluke.errors import UserError
from nofluke.rows import Array, Rows, seed_libraries
from nofluke.training.batches import Batch, Pool
from nofluke.training.dropout import Dropout
from nofluke.training.learner import Job, Weights

Named = dict[str, Tensor]
Built = TypeVar("Built")
_VALUES_A_PREDICTION = 2**16  # bounds the memory of predicting


class Stack(ABC):
    """`flat` is [replicates, parameters]. `state` holds what is kept but not trained, with replicates first."""

    method: str  # how it trains, for the log
    traceable = False  # whether every step runs the same operations, whatever the data
    takes_masks = False  # or else the model draws its own random numbers

    def __init__(self, job: Job, parameters: list[Named], state: list[Named]) -> None:
        training = job.training
        if training.device == "cuda" and not torch.cuda.is_available():
            raise UserError(f"`device: cuda` needs a GPU, and PyTorch {torch.__version__} finds none here")
        if not parameters[0]:
            raise UserError("the model has no parameters to train")
        self.problem, self.training = job.problem, training
        self.dtype = torch.float64 if training.precision == "float64" else torch.float32
        self.shapes = {name: value.shape for name, value in parameters[0].items()}
        rows = [torch.cat([value.detach().flatten() for value in own.values()]) for own in parameters]
        self.flat = self.place(torch.stack(rows))
        self.state = {name: self.place(torch.stack([own[name].detach() for own in state])) for name in state[0]}

    @abstractmethod
    def forward(self, parameters: Named, inputs: Tensor, mask: Tensor | None, dropout: Dropout | None) -> Tensor:
        """[replicates, rows, ...] inputs to outputs. It is evaluating when there is no `dropout`."""

    @abstractmethod
    def ordinary_model(self) -> Any:
        """The first replicate, as a model of its own library."""

    def penalty(self) -> Tensor | None:
        """What the last forward pass asked to have added to the loss."""
        return None

    def place(self, values: Tensor) -> Tensor:
        return values.to(self.training.device, self.dtype if values.is_floating_point() else None)

    def split(self, flat: Tensor) -> Named:
        """Views of each parameter, with replicates first."""
        pieces = flat.split([shape.numel() for shape in self.shapes.values()], dim=1)
        return {name: piece.view(-1, *shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)}

    def outputs(self, parameters: Named, batch: Batch, dropout: Dropout | None = None) -> Tensor:
        """Shaped like the targets, with a last axis of logits for classes."""
        with torch.autocast(self.training.device, torch.bfloat16, self.training.precision == "bfloat16", False):
            outputs = self.forward(parameters, batch.inputs, batch.mask if batch.mask.numel() else None, dropout)
        if not isinstance(outputs, Tensor):
            raise UserError(f"the model must return one tensor, not a {type(outputs).__name__}")
        outputs, shape, classes = outputs.to(self.dtype), batch.targets.shape, self.problem.classes
        if classes == 2 and outputs.numel() == shape.numel():  # one logit, for the second class
            return torch.stack([torch.zeros_like(outputs), outputs], dim=-1).reshape(*shape, 2)
        wanted = torch.Size((*shape, classes)) if classes else shape
        flattened = outputs.ndim == 3 and outputs.numel() == wanted.numel()
        if not flattened and [n for n in outputs.shape if n != 1] != [n for n in wanted if n != 1]:
            raise UserError(f"the model returns {list(outputs.shape[1:])}, but the task needs {list(wanted[1:])}")
        return outputs.reshape(wanted)

    @torch.no_grad()
    def evaluate(self, pool: Pool) -> Tensor:
        """The outputs for every row of a pool, in order."""
        rows = max(self.training.batch_size, _VALUES_A_PREDICTION // (len(self.flat) * pool.values_a_row))
        parameters = self.split(self.flat)
        return torch.cat([self.outputs(parameters, pool.take(places)) for places in pool.in_order(rows)], dim=1)

    def predict(self, rows: Sequence[Rows]) -> list[Array]:
        outputs = self.evaluate(Pool(rows, self.problem, self.flat))
        predictions = (outputs.softmax(-1) if self.problem.classes else outputs).cpu().numpy()
        return [own[: len(each)] for own, each in zip(predictions, rows, strict=True)]

    def tensors(self) -> Named:
        return self.split(self.flat) | self.state

    def weights(self) -> list[Weights]:
        arrays = {name: value.cpu().numpy() for name, value in self.tensors().items()}
        return [{name: value[k, ...] for name, value in arrays.items()} for k in range(len(self.flat))]

    def set_weights(self, weights: list[Weights]) -> None:
        for name, value in self.tensors().items():
            value.copy_(torch.from_numpy(np.stack([own[name] for own in weights])))


def build_each(job: Job, build: Callable[[], Built]) -> list[Built]:
    """A model for each replicate, with initial weights from that replicate's stream."""
    models = []
    for seeds in job.seeds:
        seed_libraries(seeds.integer("weights"))
        models.append(build())
    return models
