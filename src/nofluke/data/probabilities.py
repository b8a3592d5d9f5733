"""Class probabilities that are too many to keep, as a token model's are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from nofluke.data.rows import Array

_MOST_KEPT = 2**18  # probabilities for one set of rows
_IN_A_PART = 2**21
_MOST_AT_ONCE = 2**26

Parts = Callable[[], Iterator[Array]]  # computes the probabilities, for some rows at a time


@dataclass(frozen=True)
class Summary:
    """The part of the class probabilities that accuracy and log loss need. The rest is computed on demand."""

    values: Array  # [..., 2]: at each target, the likeliest class and the probability of the true one
    classes: int
    parts: Parts = lambda: iter(())

    @classmethod
    def of(cls, chosen: Array, of_target: Array, classes: int, parts: Parts) -> Summary:
        return cls(np.stack(np.broadcast_arrays(chosen, of_target), axis=-1, dtype=np.float32), classes, parts)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Array) -> Summary:
        """Select by a mask of rows, or of targets."""

        def parts() -> Iterator[Array]:
            done = 0
            for part in self.parts():
                yield part[chosen[done : done + len(part)]]
                done += len(part)

        return replace(self, values=self.values[chosen], parts=parts)

    @property
    def is_huge(self) -> bool:
        return self.values.size // 2 * self.classes > _MOST_AT_ONCE

    def whole(self) -> Array:
        return np.concatenate(list(self.parts()))


Predictions = Array | Summary


def is_summarised(targets: Array, classes: int) -> bool:
    """Whether the probabilities are too many to keep. With one of a few classes for each row, they never are."""
    return classes > (4 if targets.ndim > 1 else 100) and targets.size * classes > _MOST_KEPT


def slices(targets: Array, classes: int, unit: int = 1) -> list[slice]:
    """Cut the rows into slices, in multiples of `unit`, that each have few enough probabilities to hold."""
    size = max(1, _IN_A_PART // (prod(targets.shape[1:]) * classes * unit)) * unit
    return [slice(start, start + size) for start in range(0, len(targets), size)]


def summarise(probabilities: Array, targets: Array) -> Array:
    return np.stack([likeliest(probabilities), of_target(probabilities, targets)], axis=-1, dtype=np.float32)


def likeliest(predicted: Predictions) -> Array:
    return predicted.values[..., 0].astype(np.int64) if isinstance(predicted, Summary) else predicted.argmax(-1)


def of_target(predicted: Predictions, targets: Array) -> Array:
    if isinstance(predicted, Summary):
        return predicted.values[..., 1].astype(np.float64)
    return np.take_along_axis(predicted, targets.clip(min=0)[..., None], axis=-1)[..., 0]


def by_class(predicted: Predictions, classes: Array) -> Iterator[Array]:
    """Each of those classes' probability at every target."""
    if not isinstance(predicted, Summary):
        yield from (predicted[..., index].ravel() for index in classes)
        return
    step = max(1, _MOST_AT_ONCE // predicted.values.size)
    for some in np.split(classes, range(step, len(classes), step)):
        yield from np.concatenate([part[..., some].reshape(-1, len(some)) for part in predicted.parts()]).T


def is_finite(predicted: Predictions, scored: Array) -> bool:
    finite = np.isfinite(predicted.values if isinstance(predicted, Summary) else predicted)
    return bool(finite.all() or finite[scored].all())
