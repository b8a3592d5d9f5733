"""A small convolutional network for 8 × 8 images, and an augmentation for it."""

import torch
from torch import Tensor, nn


def network(outputs: int, batch_norm: bool = False, dropout: float = 0.0) -> nn.Module:
    def block(before: int, after: int) -> list[nn.Module]:
        norm = nn.BatchNorm2d(after) if batch_norm else nn.Identity()
        return [nn.Conv2d(before, after, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 8), *block(8, 16), nn.Flatten(), nn.Dropout(dropout), nn.Linear(64, outputs))


def shift(images: Tensor) -> Tensor:
    """Move each image by up to one pixel, up or down and left or right."""
    padded = nn.functional.pad(images, (1, 1, 1, 1))
    rows, columns = (torch.randint(3, (len(images), 1)) + torch.arange(8) for _ in range(2))
    moved = padded.gather(2, rows[:, None, :, None].expand(-1, 1, -1, 10))
    return moved.gather(3, columns[:, None, None, :].expand(-1, 1, 8, -1))
