"""A group's rows as tensors, and each replicate's own order of batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.rows import Array, Problem, Rows, Seeds


class Batch(NamedTuple):
    """Each is [..., replicates, rows, ...]."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor  # 1 at each target that counts
    mask: Tensor  # false on padded positions; has no positions where the task has no padding


class Pool:
    """All the rows of a group, end to end. Replicates may have different numbers of them."""

    def __init__(self, rows: Sequence[Rows], problem: Problem, like: Tensor) -> None:
        def joined(parts: list[Array], dtype: torch.dtype) -> Tensor:
            return torch.as_tensor(np.concatenate(parts)).to(like.device, dtype)

        self.sizes = np.array([len(each) for each in rows])
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._rows = Batch(
            joined([each.inputs for each in rows], torch.int64 if problem.vocabulary else like.dtype),
            joined([each.targets for each in rows], torch.int64 if problem.classes else like.dtype),
            joined([each.scored(bool(problem.classes)) for each in rows], like.dtype),
            joined([np.ones((len(each), 0)) if each.mask is None else each.mask for each in rows], torch.bool),
        )
        self.values_a_row = sum(part[0].numel() for part in self._rows)

    def take(self, places: Array) -> Batch:
        """The rows at [..., replicates, rows] places. A place of -1 is filler, with no weight."""
        device = self._rows.inputs.device
        chosen = torch.from_numpy((np.maximum(places, 0) + self._starts[:, None]).ravel()).to(device)
        inputs, targets, weights, mask = (
            _select(part, chosen).reshape(*places.shape, *part.shape[1:]) for part in self._rows
        )
        real = torch.from_numpy(places >= 0).to(device).reshape(places.shape + (1,) * (targets.ndim - places.ndim))
        return Batch(inputs, targets, weights * real, mask)

    def in_order(self, rows: int) -> list[Array]:
        """Places that cover every row once, `rows` at a time."""
        places = np.arange(self.sizes.max())
        return np.split(np.where(places < self.sizes[:, None], places, -1), range(rows, len(places), rows), axis=1)


def _select(rows: Tensor, chosen: Tensor) -> Tensor:
    if rows.is_cuda:
        return rows[chosen]
    return torch.from_numpy(rows.numpy().take(chosen.numpy(), axis=0))  # several times faster on short rows


class Shuffler:
    def __init__(self, sizes: Array, batch_size: int, seeds: list[Seeds]) -> None:
        self._sizes = sizes
        self._streams = [each.rng("batches") for each in seeds]
        self.batch_size = int(min(batch_size, sizes.max()))
        self.steps_an_epoch = -(-sizes // self.batch_size)

    def epoch(self) -> Array:
        """[steps, replicates, rows] places, with the short last batch kept."""
        steps = self.steps_an_epoch.max()
        places = np.full((len(self._sizes), steps * self.batch_size), -1)
        for own, size, stream in zip(places, self._sizes, self._streams, strict=True):
            own[:size] = stream.permutation(size)
        batches = places.reshape(len(places), steps, -1).swapaxes(0, 1)
        # A replicate with fewer batches idles on a real row, since the loss of no rows may be undefined.
        batches[..., 0] = np.maximum(batches[..., 0], 0)
        return batches
