"""What evaluating a study yields."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from nofluke.config.params import BASELINES, Claim
from nofluke.data.rows import Array, Design
from nofluke.stats.intervals import Effect, Estimate, Scale
from nofluke.stats.sampling import Dependence

ScoreTable = dict[str, dict[str, Array]]  # variant, then metric, to each replicate's score
Family = Literal["reference", "baselines", "claims", "best", "revision", "exploratory"]
VERDICT_COLUMNS = ("variant", "against", "metric", "effect", "low", "high", "p_adjusted", "verdict")


class Comparison(Effect):
    variant: str
    against: str
    metric: str
    family: Family
    note: str = ""


class ClaimResult(BaseModel):
    name: str
    claim: Claim
    outcome: Literal["holds", "refuted", "inconclusive"]
    comparison: Comparison


class TrialResult(BaseModel):
    """A trial of a sweep with its test score, or of a search with its validation score."""

    setting: dict[str, Any]
    score: Estimate
    chosen: int = 0  # by how many replicates
    diverged: int = 0


class Tuning(BaseModel):
    trials: list[TrialResult]
    at_edge: list[str]  # settings whose best value is the grid's first or last

    @property
    def best(self) -> TrialResult:
        return max(self.trials, key=lambda trial: trial.chosen)


class VariantResult(BaseModel):
    model: str
    baseline: bool = False
    required: bool = False
    fingerprint: str = ""
    settings: dict[str, Any] = {}
    estimates: dict[str, Estimate]
    diverged: list[int] = []
    parameters: int | None = None
    steps: int | None = None
    method: str = ""
    tuning: Tuning | None = None
    chosen_trials: list[int] = []  # each replicate's chosen trial, unless all chose the first

    def trials(self) -> list[TrialResult]:
        return self.tuning.trials if self.tuning else []

    def trial(self, replicate: int) -> int:
        return self.chosen_trials[replicate] if self.chosen_trials else 0


class Curve(BaseModel):
    """Training loss over the replicates: the median, and the 10th and 90th percentiles."""

    epochs: list[int]
    loss: list[float]
    low: list[float]
    high: list[float]


class StudyResult(BaseModel):
    format: int  # that it was stored in
    name: str
    question: str
    task: str
    data: dict[str, Any]
    data_digests: list[str]
    design: Design
    overlap: float
    replicates: int
    seed: int
    metric: str
    references: list[str]
    margin: float
    scales: dict[str, Scale]  # of each column of the scores
    definitions: dict[str, Any]  # how each column is computed, to tell whether two revisions agree
    versions: dict[str, str]
    variants: dict[str, VariantResult]
    comparisons: list[Comparison]
    claims: list[ClaimResult]
    sweeps: dict[str, list[TrialResult]]
    sweep_settings: dict[str, dict[str, Any]] = {}  # with each one's model
    ranking: list[str] = []  # the trained variants, from the best down
    contenders: list[str] = []  # the best, and those that cannot be told from it
    seen_share: float = 0.0  # of the test rows, those whose inputs are also among the training rows

    @property
    def dependence(self) -> Dependence:
        return Dependence(self.overlap, serial=self.design == "rolling")

    @property
    def trained(self) -> list[str]:
        """From the best down, where the results say which that is."""
        return self.ranking or [name for name, each in self.variants.items() if not each.baseline]

    @property
    def in_order(self) -> dict[str, VariantResult]:
        """The trained variants from the best down, and then the baselines."""
        return {name: self.variants[name] for name in [*self.trained, *self.variants]}

    @property
    def decisive(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.family != "exploratory"]

    def comparison(self, variant: str, against: str) -> Comparison | None:
        """On the main metric."""
        wanted = (variant, against, self.metric)
        return next((each for each in self.comparisons if (each.variant, each.against, each.metric) == wanted), None)

    def beats_guessing(self, variant: str) -> bool:
        found = [self.comparison(variant, baseline) for baseline in BASELINES]
        return all(each and each.verdict == "better" for each in found)

    def flat_metrics(self, variant: str) -> dict[str, float | None]:
        flat: dict[str, float | None] = {}
        for name, each in self.variants[variant].estimates.items():
            flat[name] = each.mean
            if not name.startswith("train_"):
                flat |= {f"{name}_low": each.low, f"{name}_high": each.high}
        return flat | {"replicates": self.replicates, "diverged": len(self.variants[variant].diverged)}


class Results(BaseModel, arbitrary_types_allowed=True):
    study: StudyResult
    scores: ScoreTable
    curves: dict[str, Curve]


def rounded(value: Any) -> Any:
    """Seven significant digits, which is all that float32 training gives. NaN becomes None."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if np.isfinite(value) else None
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    return [rounded(each) for each in value] if isinstance(value, list) else value
