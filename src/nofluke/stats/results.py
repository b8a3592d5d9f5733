"""What evaluating a study yields."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from nofluke.config.params import BASELINES, Claim, TestRows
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
    estimates: dict[str, Estimate] = {}  # in a sweep, of every metric
    scores: list[float | None] = []  # in a sweep, each replicate's on the main metric
    tuning: Tuning | None = None  # in a sweep, this point's own search
    replicates: int | None = None  # in a search, how many it was judged on
    paired: float | None = None  # in a search, its score less the luck of those replicates


class SettingEffect(Effect):
    """Of changing one setting from its first value, or for two what changing both adds to their separate effects."""

    changes: dict[str, list[Any]]  # each setting's first value, and the other


class Ablation(BaseModel):
    ranking: list[int]  # the sweep's trials, from the best down
    contenders: list[int]  # the best, and those that cannot be told from it
    effects: list[SettingEffect]


class Tuning(BaseModel):
    trials: list[TrialResult]
    at_edge: list[str]  # settings whose best value is the first or last of a list, or near an end of a range
    expected_best: list[float] = []  # the score of the best of 1, 2, ... trials that are drawn from these
    ranges: dict[str, Any] = {}  # of the settings that were searched over one
    is_raced: bool = False  # on replicates apart from those that are reported

    @property
    def best(self) -> TrialResult:
        return max(self.trials, key=lambda trial: trial.chosen)


class Search(NamedTuple):
    variant: str
    point: dict[str, Any]  # the settings of a sweep that it was made at
    tuning: Tuning


class VariantResult(BaseModel):
    model: str
    baseline: bool = False
    required: bool = False
    fingerprint: str = ""
    settings: dict[str, Any] = {}
    estimates: dict[str, Estimate]
    geometric_mean: float | None = None  # of the main metric, if that is compared as a ratio
    replicates: int | None = None  # where `max_replicates` may have given it fewer than others
    diverged: list[int] = []
    parameters: int | None = None
    seconds: float | None = Field(None, exclude=True)  # of one core for a replicate. No two runs agree on it
    steps: int | None = None
    method: str = ""
    tuning: Tuning | None = None
    chosen_trials: list[int] = []  # each replicate's chosen trial, unless all chose the first
    sweep: str = ""  # that it is a point of, in a study that has only sweeps
    point: int | None = None  # its place in that sweep. Formats 1 and 2 have that as its trial
    unreached: dict[str, int] = {}  # for each goal, the replicates that never got there
    left_out: list[list[float]] = []  # the main metric's, in halves, for a comparison with another revision

    def trials(self) -> list[TrialResult]:
        return self.tuning.trials if self.tuning else []

    def trial(self, replicate: int) -> int:
        return self.chosen_trials[replicate] if self.chosen_trials else 0


class Curve(BaseModel):
    """The training loss or a score, over the replicates: the median, and the 10th and 90th percentiles."""

    steps: list[int]
    epochs: list[float]
    median: list[float]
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
    replicates: int  # of the variant that has the most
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
    notes: list[str] = []  # on the data
    ablations: dict[str, Ablation] = {}  # of the sweeps over several settings
    baselines: list[str] = list(BASELINES)  # that a variant has to beat, to beat guessing
    tune_metric: str = ""  # that a search chose by, unless that is the main metric
    horizon: int = 0  # the steps that a replicate counts as if it never reaches a goal
    test_rows: TestRows | None = None  # what the intervals take a fixed test set for, unless they ignore it
    rows: dict[str, int] = {}  # the first replicate's, for training and for testing
    bounds: dict[str, tuple[float, float]] = Field({}, exclude=True)  # of each column, for a suite's intervals
    looks: list[int] = []  # with `max_replicates`, the replicates at each look that the intervals allow for
    tasks: dict[str, StudyResult] = {}  # of a suite, whose own replicates are these tasks

    @property
    def dependence(self) -> Dependence:
        return Dependence(self.overlap, serial=self.design == "rolling")

    @property
    def covers_seeds_alone(self) -> bool:
        """Whether its intervals leave out the luck of the test rows."""
        return self.design == "fixed" and not self.test_rows

    @property
    def trained(self) -> list[str]:
        """From the best down, where the results say which that is."""
        return self.ranking or [name for name, variant in self.variants.items() if not variant.baseline]

    @property
    def in_order(self) -> dict[str, VariantResult]:
        """The trained variants from the best down, and then the baselines."""
        return {name: self.variants[name] for name in [*self.trained, *self.variants]}

    @property
    def decisive(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.family != "exploratory"]

    @property
    def next_look(self) -> dict[str, int]:
        """The replicates that each variant or sweep needs for a comparison, claim or effect that is still open."""
        comparisons = [*self.decisive, *(claim.comparison for claim in self.claims)]
        needs = [
            (self.run_name(name), found.next_look) for found in comparisons for name in (found.variant, found.against)
        ]
        needs += [(name, effect.next_look) for name, ablation in self.ablations.items() for effect in ablation.effects]
        return dict(sorted((name, count) for name, count in needs if count))  # the largest count comes last

    def training_of(self, variant: str) -> str:
        """What the time that it took is recorded under."""
        fingerprint, replicates = self.variants[variant].fingerprint, self.replicates_of(variant)
        return training_id(fingerprint, replicates) if self.looks and replicates > self.looks[0] else fingerprint

    def replicates_of(self, variant: str) -> int:
        return self.variants[variant].replicates or self.replicates

    def note_seconds(self, seconds: Callable[[StudyResult, str], float | None]) -> None:
        """`seconds` gives the time of all of a run's replicates, by its study and name. A suite adds up its tasks."""
        for task in self.tasks.values():
            task.note_seconds(seconds)
        for name in self.trained:
            if self.tasks:
                times = [task.variants[name].seconds for task in self.tasks.values()]
                self.variants[name].seconds = sum(filter(None, times)) if all(times) else None
            elif not self.variants[name].sweep and (total := seconds(self, name)):
                self.variants[name].seconds = total / self.replicates_of(name)

    @property
    def searches(self) -> list[Search]:
        """Of each tuned variant, and of each point of a tuned sweep that is not itself a variant."""
        found = [Search(name, {}, own.tuning) for name, own in self.in_order.items() if own.tuning]
        for name, points in self.sweeps.items():
            if all(variant.sweep != name for variant in self.variants.values()):
                found += [Search(name, point.setting, point.tuning) for point in points if point.tuning]
        return found

    def run_name(self, variant: str) -> str:
        """What it was trained as: itself, or the sweep that it is a trial of."""
        return self.variants[variant].sweep or variant

    def comparison(self, variant: str, against: str) -> Comparison | None:
        """On the main metric."""
        wanted = (variant, against, self.metric)
        return next(
            (
                comparison
                for comparison in self.comparisons
                if (comparison.variant, comparison.against, comparison.metric) == wanted
            ),
            None,
        )

    def beats_guessing(self, variant: str) -> bool:
        if self.tasks and all(task.beats_guessing(variant) for task in self.tasks.values()):
            return True
        found = [self.comparison(variant, baseline) for baseline in self.baselines]
        return bool(found) and all(comparison and comparison.verdict == "better" for comparison in found)

    def flat_metrics(self, variant: str) -> dict[str, float | None]:
        flat: dict[str, float | None] = {}
        for name, estimate in self.variants[variant].estimates.items():
            flat[name] = estimate.mean
            if not name.startswith("train_"):
                flat |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
        return flat | {"replicates": self.replicates_of(variant), "diverged": len(self.variants[variant].diverged)}


class Results(BaseModel, arbitrary_types_allowed=True):
    study: StudyResult
    scores: ScoreTable
    curves: dict[str, dict[str, Curve]]  # variant, then "loss" or a column of the scores
    tasks: dict[str, Results] = {}


def training_id(fingerprint: str, replicates: int) -> str:
    """Of a variant that `max_replicates` has brought up to that many."""
    return f"{fingerprint}_{replicates}"


def rounded(value: Any) -> Any:
    """Seven significant digits, which is all that float32 training gives. NaN becomes None."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if np.isfinite(value) else None
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    return [rounded(each) for each in value] if isinstance(value, list) else value
