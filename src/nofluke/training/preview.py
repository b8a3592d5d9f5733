"""Predicts with a model in the middle of its training, in such a way that the training cannot be affected."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.options import Options
from nofluke.compiler.replicates.ambient import Ambient
from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import seed_libraries
from nofluke.training.batches import Batch
from nofluke.training.pytorch.trainable import Trainable


class Preview:
    """A compiled step that changes nothing reads the model itself. All else gets a copy with its weights."""

    def __init__(
        self, trainable: Trainable, build: Callable[[], Trainable], batch_of: Callable[[Rows], Batch], seed: int
    ) -> None:
        def predictions(rows: Batch) -> Tensor:
            with trainable.evaluating():
                return trainable.predictions(rows.copy())

        self._trainable, self._seed, self._copy = trainable, seed, _Copy(trainable, build)
        self._predictions = trainable.marked(predictions, Options(evaluates=True, instead=self._copy.predictions))
        self._batch_of = batch_of

    @contextmanager
    def as_it_is_now(self) -> Iterator[None]:
        """The other methods are for use within it."""
        generators, self._copy.is_current = Ambient(), False
        try:
            yield
        finally:
            generators.install()

    def predict(self, rows: Rows) -> Array:
        seed_libraries(self._seed)
        with torch.no_grad():
            parts = self._trainable.parts_to_predict(self._batch_of(rows))
            return np.concatenate([self._predictions(part.gathered()).numpy(force=True) for part in parts])

    def model(self) -> Any:
        return self._copy.current().model


class _Copy:
    def __init__(self, original: Trainable, build: Callable[[], Trainable]) -> None:
        self._original, self._built = original, cache(build)
        self.is_current = False

    def current(self) -> Trainable:
        """In evaluation mode."""
        if not self.is_current:
            generators = Ambient()
            self._built().model.train()  # like the original, since a model may swap its weights when its mode changes
            with self._original.with_averaged_weights():
                self._built().load(self._original.weights())
            generators.install()  # which building a model has seeded
            self.is_current = True
        self._built().model.eval()
        return self._built()

    def predictions(self, rows: Batch) -> Tensor:
        return self.current().predictions(rows.copy())
