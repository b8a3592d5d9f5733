"""A variant's encodings and scalings, fitted on one replicate's training rows alone."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nofluke.config.imports import load
from nofluke.config.training import Prepare
from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.data.tables.columns.encoding import encode, fit_encoding


@dataclass(frozen=True)
class Preprocessing:
    settings: Prepare
    metadata: TaskMetadata
    state: dict[str, Array]  # all that was fitted, and so all that is stored
    seeds: Seeds

    @classmethod
    def fit(cls, settings: Prepare, metadata: TaskMetadata, train: Rows, seeds: Seeds) -> Preprocessing:
        state: dict[str, Array] = {}
        preparation = cls(settings, metadata, state, seeds)
        default = "standard" if metadata.columns or metadata.standardised else "raw"
        if metadata.columns:
            encoding = json.dumps(fit_encoding(train.raw_inputs, metadata.columns))
            state["columns"] = np.frombuffer(encoding.encode(), dtype=np.uint8)
        if (settings.inputs or default) != "raw" and not metadata.vocabulary:
            inputs = preparation.inputs(train.raw_inputs)
            # No weight is learnt for an input that never varies in training, so it is left out altogether.
            state["input_mean"], state["input_scale"] = _moments(inputs, if_constant=np.inf)
            if settings.inputs == "whiten":
                state["whitening"] = _whitening((inputs - state["input_mean"]) / state["input_scale"])
        if (settings.targets or default) != "raw" and not metadata.classes:
            state["target_mean"], state["target_scale"] = _moments(train.targets, if_constant=1.0)
        return preparation

    def inputs(self, inputs: Any) -> Array:
        if "columns" in self.state:
            inputs = encode(inputs, self.metadata.columns, json.loads(self.state["columns"].tobytes()))
        if self.settings.features:
            features = load(self.settings.features)
            seed_libraries(self.seeds.integer("features"))
            inputs = np.asarray(features(inputs.copy()))  # which it may change in place
        if "input_mean" in self.state:
            inputs = inputs - self.state["input_mean"]
            inputs /= self.state["input_scale"]
        if "whitening" in self.state:
            inputs = inputs @ self.state["whitening"]
        return inputs

    def rows(self, rows: Rows, keep_selection: bool = False) -> Rows:
        """Prepare some rows. With `keep_selection`, inputs that stay as they are may remain a `Selection`."""
        targets = rows.targets
        if self._scales:
            targets = (targets - self.state["target_mean"]) / self.state["target_scale"]
        changes_inputs = self.settings.features or self.state.keys() & {"columns", "input_mean"}
        if keep_selection and not changes_inputs:
            return Rows(rows.inputs, targets, rows.mask, rows.blocks)
        return replace(Rows.of(self.inputs(rows.raw_inputs), targets, rows.mask), blocks=rows.blocks)

    def predictions(self, outputs: Array) -> Array:
        """Convert a model's outputs back to the target's units."""
        return outputs * self.state["target_scale"] + self.state["target_mean"] if self._scales else outputs

    @property
    def _scales(self) -> bool:
        return "target_mean" in self.state


def _moments(values: Array, if_constant: float) -> tuple[Array, Array]:
    """Return the mean and scale of each feature on the last axis, or of all values if a row is one number."""
    axes = tuple(range(max(1, values.ndim - 1)))
    mean, deviation = values.mean(axes, dtype=np.float64), values.std(axes, dtype=np.float64)
    return np.asarray(mean), np.where(np.ptp(values, axes) > 0, deviation, if_constant)


def _whitening(standard: Array) -> Array:
    """The symmetric map that decorrelates features. It drops directions in which nothing varies."""
    rows = standard.reshape(-1, standard.shape[-1])
    variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    varies = variances > 1e-14 * variances.max()
    return (directions[:, varies] / np.sqrt(variances[varies])) @ directions[:, varies].T
