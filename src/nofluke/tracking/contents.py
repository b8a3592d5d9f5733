"""What a study's runs hold: one for each variant, each baseline and each setting of a sweep."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from nofluke.hashing import short_hash
from nofluke.report import numbers, words
from nofluke.report.recipes import metric_options, setting
from nofluke.report.tables import effects_on_reference
from nofluke.stats.results import Curve, Results, StudyResult, Tuning, rounded

# MLflow rounds metrics to three decimals, so these tags spell the result out. Its pages list tags by name.
SCORE, VERDICT, BEST = "1_score", "2_verdict", "3_best"


class Contents(NamedTuple):
    name: str
    params: dict[str, str]
    metrics: dict[str, float | None]
    tags: dict[str, str]  # which may change while the scores stay
    scores: dict[str, list[float]]  # of each replicate, or for a sweep its mean alone
    curves: Mapping[str, Curve] = {}
    against: str = ""  # the name of the run that its verdict compares it with

    @property
    def table(self) -> dict[str, list[Any]]:
        count = len(next(iter(self.scores.values())))
        return {"replicate": ["mean"] if "sweep" in self.tags else list(range(count)), **self.scores}

    @property
    def key(self) -> str:
        return short_hash(json.dumps([self.params, self.scores], sort_keys=True).encode())


def contents_of(results: Results, seconds: Callable[[str], float | None]) -> Iterator[Contents]:
    """`seconds` gives the time that a training took, by its fingerprint. A suite also has runs for each task."""
    for task, on_task in results.tasks.items():
        for entry in contents_of(on_task, seconds):
            against = entry.against and f"{entry.against} on {task}"
            yield entry._replace(name=f"{entry.name} on {task}", against=against, tags=entry.tags | {"task": task})
    study, effects = results.study, effects_on_reference(results.study)
    spelt = numbers.estimates([variant.estimates[study.metric] for variant in study.variants.values()])
    for (name, own), score in zip(study.variants.items(), spelt, strict=True):
        yield Contents(
            name,
            _params(study, {"model": own.model, **own.settings, **_chosen(own.tuning)}, study.replicates_of(name)),
            study.flat_metrics(name)
            | {"parameters": own.parameters, "train_seconds": None if own.sweep else seconds(study.training_of(name))},
            {SCORE: f"{study.metric} {score}", **_verdicts(study, name, effects)},
            rounded({column: each.tolist() for column, each in results.scores[name].items()}),
            results.curves.get(name, {}),
            study.references[0] if name in effects else "",
        )
    for name, trials in study.sweeps.items():
        if name in {variant.sweep for variant in study.variants.values()}:  # its trials are the variants above
            continue
        for trial, score in zip(trials, numbers.estimates([trial.score for trial in trials]), strict=True):
            metrics = {study.metric: trial.score.mean, f"{study.metric}_low": trial.score.low}
            metrics |= {f"{study.metric}_high": trial.score.high, "diverged": trial.diverged}
            metrics |= {column: estimate.mean for column, estimate in trial.estimates.items()}
            yield Contents(
                f"{name} [{setting(trial.setting)}]",
                _params(
                    study,
                    study.sweep_settings.get(name, {}) | trial.setting | _chosen(trial.tuning),
                    len(trial.scores) or study.replicates,
                ),
                metrics,
                {SCORE: f"{study.metric} {score}", "role": "sweep", "sweep": name},
                rounded({study.metric: [trial.score.mean]}),
            )


def _chosen(tuning: Tuning | None) -> dict[str, Any]:
    return {f"chosen.{key}": value for key, value in tuning.best.setting.items()} if tuning else {}


def _params(study: StudyResult, own: dict[str, Any], replicates: int) -> dict[str, str]:
    data = {f"data.{key}": value for key, value in {"task": study.task, **study.data}.items() if value is not None}
    params = data | own | {"replicates": replicates, "seed": study.seed}
    params |= {"max_replicates": study.looks[-1]} if study.looks else {}
    params |= {f"metrics.{column}": each for column, each in metric_options(study).items()}
    return {re.sub(r"[^\w.-]", "_", key): str(value)[:6000] for key, value in params.items()}


def _verdicts(study: StudyResult, name: str, effects: dict[str, str]) -> dict[str, str]:
    role = "baseline" if study.variants[name].baseline else "reference" if name in study.references else "variant"
    tags = {"role": role, VERDICT: role, "verdict.scope": words.scope(study)}
    if found := study.comparison(name, study.references[0]):
        tags[VERDICT] = f"{found.verdict}: {effects[name]} against {found.against}"
    if name in study.contenders:
        tags[BEST] = "yes" if name == study.contenders[0] else "cannot be told from the best"
    tags |= {
        f"verdict.{comparison.against}": comparison.verdict
        for comparison in study.decisive
        if comparison.variant == name
    }
    return tags | {f"claim.{claim.name}": claim.outcome for claim in study.claims if claim.claim.variant == name}
