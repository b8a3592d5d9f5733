"""A replicate's rows as tensors, and how they are cut into steps."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.config.recipe import Training
from nofluke.data.rows import Array, Rows, TaskMetadata


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    mask: Tensor | None = None  # false on padded positions
    scored: Tensor | None = None  # true at each target that counts, unless all do

    @classmethod
    def of(cls, rows: Rows, metadata: TaskMetadata, training: Training, device: str = "cpu") -> Batch:
        def tensor(values: Array, dtype: torch.dtype) -> Tensor:
            return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device, dtype)

        real, scored = real_dtype(training), rows.scored(bool(metadata.classes))
        return cls(
            tensor(rows.inputs, torch.int64 if metadata.vocabulary else real),
            tensor(rows.targets, torch.int64 if metadata.classes else real),
            None if rows.mask is None else tensor(rows.mask, torch.bool),
            None if scored.all() else tensor(scored, torch.bool),
        )

    @property
    def rows(self) -> int:
        return self.inputs.shape[0]

    def take(self, indices: Tensor | slice) -> Batch:
        """A copy, since a model or a loss may change it in place."""
        taken = self.with_tensors([each[indices] for each in self.tensors()])
        return taken.copy() if isinstance(indices, slice) else taken

    def copy(self) -> Batch:
        return self.with_tensors([each.clone() for each in self.tensors()])

    def split(self, size: int) -> list[Batch]:
        """Into views of at most that many rows."""
        if self.rows <= size:
            return [self]
        return list(map(self.with_tensors, zip(*(each.split(size) for each in self.tensors()), strict=True)))

    def tensors(self) -> list[Tensor]:
        return [each for each in self if each is not None]

    def with_tensors(self, tensors: list[Tensor] | tuple[Tensor, ...]) -> Batch:
        given = iter(tensors)
        return Batch(*(None if each is None else next(given) for each in self))  # type: ignore[arg-type]


def real_dtype(training: Training) -> torch.dtype:
    return torch.float64 if training.precision == "float64" else torch.float32


class Epoch(NamedTuple):
    """How many of the shuffled rows an epoch takes, and how many at a time. The last batch may be short."""

    rows: int
    batch_size: int

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)

    def budget(self, training: Training) -> int:
        """The number of steps in the whole training."""
        return training.steps or training.epochs * self.steps
