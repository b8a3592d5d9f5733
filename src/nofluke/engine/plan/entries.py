"""Describe a study's variants as its evaluation and its report see them."""

from typing import Any

from nofluke.config.imports import is_code
from nofluke.config.objects import labelled
from nofluke.config.params import Variant, distinct
from nofluke.config.training import OPTIMIZER_SETTINGS, PLANNED
from nofluke.data.task import Task
from nofluke.engine.plan.catalog import build_learner
from nofluke.engine.plan.choices import BETAS
from nofluke.engine.plan.specs import Entry, TrainSpec, Trial


def entries_of(specs: list[TrainSpec], variants: dict[str, Variant], task: Task) -> dict[str, Entry]:
    """In a study that has only sweeps, each of their points is also a variant, numbered from 1."""
    entries = {spec.name: _entry(spec, spec.trials, variants[spec.name], task) for spec in specs}
    if all(variant.sweep for variant in variants.values()):
        for spec in specs:
            for point, indices in enumerate(spec.points):
                trials = [spec.trials[index] for index in indices]
                own = {"kind": "tuned" if trials[0].tuned else "plain", "sweep": spec.name, "point": point}
                entry = _entry(spec, trials, variants[spec.name], task)
                entries[f"{spec.name}_{point + 1}"] = entry.model_copy(update=own)
    return entries


def _entry(spec: TrainSpec, trials: list[Trial], variant: Variant, task: Task) -> Entry:
    settings = _settings(spec, trials[0], task)
    for key in distinct(key for trial in trials for key in trial.setting):
        tried = distinct(trial.setting[key] for trial in trials if key in trial.setting)
        settings.pop(key.replace("training.", "training.optimizer_options."), None)
        if key.removeprefix("training.") in BETAS:
            settings.pop("training.betas", None)
        is_fixed = len(trials) < len(spec.trials) and key not in trials[0].tuned
        settings[key] = tried[0] if is_fixed else spec.ranges.get(key, tried)
    return Entry(
        kind="sweep" if variant.sweep else "tuned" if trials[0].setting else "plain",
        model=labelled(variant.source),
        fingerprint=spec.fingerprint,
        settings={key: labelled(value) for key, value in settings.items() if value is not None},
        required=variant.required,
        has_curves=bool(variant.run) or all(trial.training.eval_every for trial in trials),
    )


def _settings(spec: TrainSpec, trial: Trial, task: Task) -> dict[str, Any]:
    used = build_learner(spec.learner, trial.options).uses(trial.training) - PLANNED
    if is_code(trial.training.optimizer):  # whose options hold those that were given
        used -= OPTIMIZER_SETTINGS
    training = trial.training.model_dump(include=used)
    blocks = {"options": trial.options.get("arguments", trial.options), "training": training}
    blocks |= {f"training.{key}": training.pop(key) for key in list(training) if key.endswith("_options")}
    blocks |= {"prepare": trial.prepare.model_dump()}
    settings = {f"{block}.{key}": value for block, given in blocks.items() for key, value in given.items()}
    settings |= {
        "training.validation": trial.hold_out or None,
        "training.refit": trial.refit or None,
        "init_seed": spec.init_seed,
    }
    if "training.loss" in settings:
        settings["training.loss"] = trial.training.loss_name(task.is_classification())
    if trial.training.steps:
        settings["training.epochs"] = None
    return settings
