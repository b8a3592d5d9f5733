"""Dropout from each replicate's own random stream, so that no replicate depends on its neighbours."""

from math import prod

import numpy as np
import torch
from torch import Tensor

from nofluke.rows import Array, Seeds


class Dropout:
    """Deals one step's masks out in turn. Networks are handed one, and so hold no random state themselves."""

    def __init__(self, masks: "Masks", kept: Tensor) -> None:
        self.masks, self.kept = masks, kept  # [replicates, values], or [values] under vmap
        self._waiting = iter(kept.split(masks.sizes, dim=-1) if masks.sizes else ())

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        if not rate:
            return x
        size = x.numel() // prod(self.kept.shape[:-1])
        if self.masks.watching:
            self.masks.sizes.append(size)
            self.masks.rates.append(rate)
            return x
        mask = next(self._waiting)
        # A short last batch needs only the start of its mask.
        return x * (mask if mask.shape[-1] == size else mask[..., :size]).reshape(x.shape)


class Masks:
    """Learns what a forward pass drops, by watching one, then draws many steps' masks at once."""

    def __init__(self, seeds: list[Seeds]) -> None:
        self._streams = [np.random.SFC64(each.integer("dropout")) for each in seeds]
        self.watching = True
        self.sizes: list[int] = []
        self.rates: list[float] = []

    def draw(self, active: Array, like: Tensor) -> Tensor:
        """[steps, replicates, values], zero where dropped. Only `active` steps use up a stream."""
        self.watching = False
        rates = np.repeat(self.rates, self.sizes)
        words = -(-len(rates) // 4)
        if not words:
            return like.new_empty((*active.shape, 0))
        draws = np.zeros((*active.shape, words), dtype=np.uint64)
        for replicate, stream in enumerate(self._streams):
            steps = int(active[:, replicate].sum())
            draws[:steps, replicate] = stream.random_raw((steps, words))
        uniform = torch.from_numpy(draws.view(np.int16)).to(like.device)[..., : len(rates)]
        kept = uniform >= torch.from_numpy(rates * 2**16 - 2**15).to(uniform)
        return kept.view(torch.uint8).to(like.dtype).mul_(torch.from_numpy(1 / (1 - rates)).to(like))
