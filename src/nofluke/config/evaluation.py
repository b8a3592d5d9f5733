"""The units of the stages that follow training."""

from typing import Any, Literal

from nofluke.config.params import Block, Claim
from nofluke.config.settings import Settings
from nofluke.config.units import Sampling, Unit


class Entry(Settings):
    """A variant, as its study's evaluation sees it."""

    kind: Literal["plain", "tuned", "sweep"]
    model: str
    fingerprint: str  # of its training
    settings: dict[str, Any]  # flat, and only those that it heeds
    required: bool


class EvaluateUnit(Unit):
    stage = "evaluate"
    question: str
    task: str
    sampling: Sampling
    data: str  # the fingerprint of its generation
    metrics: dict[str, Block]
    metric: str
    references: list[str]
    margin: float
    claims: dict[str, Claim]
    variants: dict[str, Entry]


class ReportUnit(Unit):
    stage = "report"
    evaluation: str  # its fingerprint


class TrackUnit(ReportUnit):
    stage = "track"
