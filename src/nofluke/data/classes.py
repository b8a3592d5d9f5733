"""Whether targets are classes, which of them counts as positive, and which metrics can see rare ones."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nofluke.data.rows import Array, Rows
from nofluke.errors import UserError, unknown

Label = str | bool | int | float
# What a loss is made for: one of several classes, labels that are each 0 or 1, numbers, or whatever its author meant.
LossKind = Literal["classes", "labels", "logits of labels", "quantities", "unknown"]
FOR_CLASSES: set[LossKind] = {"classes", "labels", "logits of labels"}
_DOMINANT = 0.8  # the share of one class from which accuracy mostly counts that class


@dataclass(frozen=True)
class Classes:
    labels: list[Any]
    shares: Array  # of the targets. None are counted where each row has many targets of many classes
    named: Label | None = None  # the study's `positive`

    @classmethod
    def of(cls, labels: list[Any], rows: Rows, named: Label | None = None) -> Classes:
        if named is not None:
            positive_index(named, labels)  # which refuses a class that there is not
        counts: Array = np.zeros(len(labels))
        if len(labels) == 2 or (labels and rows.targets.ndim == 1):
            targets = rows.targets[rows.scored(classes=True)]
            counts = np.histogram(targets.astype(np.float64), np.arange(len(labels) + 1) - 0.5)[0]
        return cls(labels, counts / max(counts.sum(), 1), named)

    @property
    def are_skewed(self) -> bool:
        return bool(self.shares.max(initial=0) >= _DOMINANT)

    @property
    def positive(self) -> int | None:
        """The index of the class that was named. Otherwise, of two classes, the rare one or else the last."""
        if self.named is not None:
            return positive_index(self.named, self.labels)
        if len(self.labels) != 2:
            return None
        return int(self.shares.argmin()) if self.are_skewed else 1

    def strata(self, targets: Array) -> Array:
        """Label the rows by what a split keeps in proportion.

        Of two classes a rare one comes last, so that its name changes no split.
        """
        if not self.labels or targets.ndim > 1:
            return np.zeros(len(targets))
        return 1 - targets if len(self.labels) == 2 and self.shares[1] >= _DOMINANT else targets

    def preferred_metrics(self) -> list[str]:
        """Name the metrics that suit skewed classes, with the main one first.

        The precision of a class that nearly every row has is high for any model, so ROC AUC then leads.
        """
        if not self.are_skewed:
            return []
        ranking = ["average_precision", "roc_auc"]
        return [*(ranking[::-1] if self.positive == self.shares.argmax() else ranking), "balanced_accuracy"]

    def notes(self) -> list[str]:
        notes = []
        if self.positive is not None:
            share = f", with {_percent(self.shares[self.positive])} of the targets" if self.shares.any() else ""
            notes.append(f"The positive class is {self.labels[self.positive]!r}{share}.")
        if self.are_skewed:
            commonest = self.shares.argmax()
            notes.append(
                f"Always answering {self.labels[commonest]!r} has an accuracy of {_percent(self.shares[commonest])}, "
                f"so the default metric is {self.preferred_metrics()[0]}."
            )
        return notes


def implied_by_losses(targets: Array, classes: int | None, losses: set[LossKind]) -> dict[str, Any]:
    """The settings of the targets that these losses call for. `classes` is what the study gives, if anything."""
    if classes == 0 or targets.dtype.kind not in "biuf" or not np.isfinite(targets).all():
        return {}
    width = targets.shape[-1]
    if is_one_hot(targets) and classes in (None, width) and ("classes" in losses or (classes or 0) > 2):
        return {"classes": width, "one_hot_targets": True}
    if classes:
        return {}
    are_binary = bool(np.isin(targets, (0, 1)).all())
    if are_binary and losses & FOR_CLASSES:
        return {"classes": 2}
    if are_binary and "unknown" in losses:
        raise UserError(
            "the targets are all 0 or 1, and a loss of your own does not show what they are. Give `classes: 2` for "
            "labels, `one_hot_targets: true` for one class of several, or `classes: 0` for quantities."
        )
    if "classes" in losses and not (targets.astype(np.float64) % 1).any():
        return {"classes": max(2, int(targets.max()) + 1)}
    if losses & {"classes", "logits of labels"}:
        raise UserError(
            "the loss is for classes, but the targets are not, so the model's logits would be scored as predictions of "
            "them. Give each target's class, or say `classes: 0` and judge by a metric of your own."
        )
    return {}


def is_one_hot(targets: Array) -> bool:
    """Whether the targets are one-hot along their last axis. In a sequence, padding may have no class."""
    if targets.ndim < 2 or targets.shape[-1] < 2 or not np.isin(targets, (0, 1)).all():
        return False
    return bool(np.isin(targets.sum(-1), (1,) if targets.ndim == 2 else (0, 1)).all())


def from_one_hot(targets: Array) -> Array:
    if not is_one_hot(targets):
        raise UserError(f"one-hot targets have a single 1 on their last axis. These, of shape {targets.shape}, do not")
    return np.where(targets.any(-1), targets.argmax(-1), -1)


def positive_index(named: Label, labels: list[Any]) -> int:
    """Find the class that `positive` names, however it is spelt.

    A command line gives every label as text, and YAML reads `true` as a truth value.
    """
    if not labels:
        raise UserError("`positive` names a class, but the targets are quantities")
    if named in labels:
        return labels.index(named)
    alike = [index for index, label in enumerate(labels) if _spelling(label) == _spelling(named)]
    if len(alike) != 1:
        raise unknown("positive class", named, labels)
    return alike[0]


def _spelling(label: Label) -> str:
    return str(label).casefold().removesuffix(".0")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
