"""A replicate's rows as tensors, and how they are cut into steps."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.config.training import Training
from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.shared_arrays import Selection


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    mask: Tensor | None = None  # false on padded positions
    scored: Tensor | None = None  # true at each target that counts, unless all do
    numbers: Tensor | None = None  # if given, `inputs` has all replicates' rows, and these are the batch's

    @classmethod
    def of(
        cls, rows: Rows, metadata: TaskMetadata, training: Training, device: str = "cpu", whole_set: bool = False
    ) -> Batch:
        """A `whole_set` is never given to a model as it is, so it needs no copy of a shared array."""

        def tensor(values: Array, dtype: torch.dtype) -> Tensor:
            return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device, dtype)

        real, scored = real_dtype(training), rows.scored(bool(metadata.classes))
        inputs, numbers, dtype = rows.inputs, None, torch.int64 if metadata.vocabulary else real
        if (
            whole_set
            and device == "cpu"
            and isinstance(inputs, Selection)
            and torch.from_numpy(inputs.shared).dtype == dtype
        ):
            inputs, numbers = inputs.shared, tensor(inputs.numbers, torch.int64)
        return cls(
            tensor(inputs, dtype),
            tensor(rows.targets, torch.int64 if metadata.classes else real),
            None if rows.mask is None else tensor(rows.mask, torch.bool),
            None if scored.all() else tensor(scored, torch.bool),
            numbers,
        )

    @property
    def rows(self) -> int:
        return self.targets.shape[0]

    def take(self, indices: Tensor | slice) -> Batch:
        """Copy some rows, since a model or a loss may change them in place."""
        if self.numbers is not None:
            return self._with_inputs(self._of_numbers().take(indices)).gathered()
        taken = self.with_tensors([tensor[indices] for tensor in self.tensors()])
        return taken.copy() if isinstance(indices, slice) else taken

    def copy(self) -> Batch:
        if self.numbers is not None:
            return self.take(slice(None))
        return self.with_tensors([tensor.clone() for tensor in self.tensors()])

    def split(self, size: int) -> list[Batch]:
        """Split it into views of at most that many rows."""
        if self.rows <= size:
            return [self]
        if self.numbers is not None:
            return list(map(self._with_inputs, self._of_numbers().split(size)))
        return list(map(self.with_tensors, zip(*(tensor.split(size) for tensor in self.tensors()), strict=True)))

    def gathered(self) -> Batch:
        """Return the same rows with inputs of their own."""
        if self.numbers is None:
            return self
        return self._replace(inputs=self.inputs.index_select(0, self.numbers), numbers=None)

    def _of_numbers(self) -> Batch:
        assert self.numbers is not None
        return self._replace(inputs=self.numbers, numbers=None)

    def _with_inputs(self, of_numbers: Batch) -> Batch:
        return of_numbers._replace(inputs=self.inputs, numbers=of_numbers.inputs)

    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self if tensor is not None]

    def with_tensors(self, tensors: list[Tensor] | tuple[Tensor, ...]) -> Batch:
        given = iter(tensors)
        return Batch(*(None if tensor is None else next(given) for tensor in self))  # type: ignore[arg-type]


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
