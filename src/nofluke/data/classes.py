"""Which class counts as positive, and which metrics can see classes that are rare."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nofluke.data.rows import Array, Rows
from nofluke.errors import UserError, unknown

Label = str | bool | int | float
_DOMINANT = 0.8  # the share of one class from which accuracy mostly counts that class


@dataclass(frozen=True)
class Classes:
    labels: list[Any]
    shares: Array  # of the targets. None are counted where each row has many targets of many classes
    named: Label | None = None  # the study's `positive`

    @classmethod
    def of(cls, labels: list[Any], rows: Rows, named: Label | None = None) -> Classes:
        if named is not None and not labels:
            raise UserError("`positive` names a class, but the targets are quantities")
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
            return _index_of(self.named, self.labels)
        if len(self.labels) != 2:
            return None
        return int(self.shares.argmin()) if self.are_skewed else 1

    def strata(self, targets: Array) -> Array:
        """What a split keeps in proportion. Of two classes a rare one comes last, so that its name changes no split."""
        if not self.labels or targets.ndim > 1:
            return np.zeros(len(targets))
        return 1 - targets if len(self.labels) == 2 and self.shares[1] >= _DOMINANT else targets

    def preferred_metrics(self) -> list[str]:
        """The precision of a class that nearly every row has is high for any model, so ROC AUC then leads."""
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


def _index_of(named: Label, labels: list[Any]) -> int:
    """A command line gives every label as text, and YAML reads `true` as a truth value."""
    if named in labels:
        return labels.index(named)
    alike = [place for place, label in enumerate(labels) if _spelling(label) == _spelling(named)]
    if len(alike) != 1:
        raise unknown("positive class", named, labels)
    return alike[0]


def _spelling(label: Label) -> str:
    return str(label).casefold().removesuffix(".0")


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
