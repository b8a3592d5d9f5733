"""Check the params in full, and resolve them into the stage spec of every stage."""

from dataclasses import dataclass
from typing import Any

from nofluke.config.imports import PACKAGE, is_import_path, named_files
from nofluke.config.params import BASELINES, PARAMS_FILE, Params, Study, Variant
from nofluke.config.recipe import PLANNED, Training
from nofluke.config.settings import located
from nofluke.data.task import Task
from nofluke.errors import UserError, unknown
from nofluke.plan.catalog import build_learner
from nofluke.plan.sources import Sources
from nofluke.plan.specs import DataSpec, Entry, EvaluateSpec, ReportSpec, StageSpec, TrackSpec, TrainSpec
from nofluke.plan.variants import resolve_task, resolve_variant
from nofluke.stats.metrics import Scorer


@dataclass(frozen=True)
class StudyPlan:
    data: DataSpec
    train: list[TrainSpec]
    evaluate: EvaluateSpec
    report: ReportSpec
    track: TrackSpec

    @property
    def specs(self) -> list[StageSpec]:
        return [self.data, *self.train, self.evaluate, self.report, self.track]


Plan = dict[str, StudyPlan]


def specs_of(plan: Plan) -> list[StageSpec]:
    return [spec for study in plan.values() for spec in study.specs]


def make_plan(params: Params) -> Plan:
    sources = Sources()
    with located(str(PARAMS_FILE)):
        return {
            name: _plan_study(name, study, params.variants_of(name), sources) for name, study in params.studies.items()
        }


def _plan_study(name: str, study: Study, variants: dict[str, Variant], sources: Sources) -> StudyPlan:
    where = f"studies.{name}"
    with located(f"{where}.data"):
        task, config = resolve_task(study.data, study)
        task_code = [type(task).__module__, *task.imports()]
        code = sources.fingerprint([*task_code, "nofluke.pipeline.stages.data"], [*task.files(), *study.files])
    data = DataSpec(name=name, data_config=config, code=code)
    with located(f"{where}.training"):
        Training.model_validate(study.training)
    with located(f"{where}.metrics"):
        scorer = Scorer(task, study.metrics)

    train = [resolve_variant(each, variant, study, task, sources) for each, variant in variants.items()]
    entries = {spec.name: _entry(spec, variants[spec.name], task) for spec in train}
    metric, references = _check_comparisons(where, study, entries, task, scorer)
    searched = {key.rpartition(".")[2] for spec in train for key in spec.trials[0].setting}
    for key in study.tune:
        if key.rpartition(".")[2] not in searched:
            raise UserError(f"{where}.tune: no variant of this study has a setting {key!r}")

    evaluate = EvaluateSpec(
        name=name,
        question=study.question,
        task=study.data["task"],
        data_config=config,
        data=data.fingerprint,
        metrics=study.metrics,
        metric=metric,
        references=references,
        margin=study.compare.margin,
        claims=study.claims,
        variants=entries,
        code=sources.fingerprint(
            [*task_code, *scorer.imports, "nofluke.pipeline.stages.evaluate"],
            [*named_files(study.metrics), *task.files(), *study.files],
        ),
    )
    report_code = sources.fingerprint(
        ["nofluke.pipeline.stages.report", type(task).__module__], [PACKAGE / "report/page.html"]
    )
    return StudyPlan(
        data,
        train,
        evaluate,
        ReportSpec(name=name, evaluation=evaluate.fingerprint, code=report_code),
        TrackSpec(name=name, evaluation=evaluate.fingerprint, code=sources.fingerprint([])),
    )


def _check_comparisons(
    where: str, study: Study, entries: dict[str, Entry], task: Task, scorer: Scorer
) -> tuple[str, list[str]]:
    """The main metric and the references, once every name in `compare` and `claims` is known to exist."""
    compared = [name for name, entry in entries.items() if entry.kind != "sweep"]
    if not compared:
        raise UserError(f"{where}: no variant has this `study`, sweeps aside")
    baselines = list(dict.fromkeys([*BASELINES, *task.baselines()]))
    if taken := entries.keys() & set(baselines):
        raise UserError(f"variants.{min(taken)}: a baseline has this name, so choose another")

    metric = study.compare.metric or next(iter(scorer.columns))
    references = list(dict.fromkeys([study.compare.reference or compared[0], *study.compare.rivals]))
    names = [("compare.reference", references[0]), *(("compare.rivals", each) for each in references[1:])]
    metrics = [("compare.metric", metric, scorer.test_columns())]
    for name, claim in study.claims.items():
        names += [
            (f"claims.{name}.variant", claim.variant),
            (f"claims.{name}.{claim.relation}", claim.against),
        ]
        metrics.append((f"claims.{name}.metric", claim.metric or metric, list(scorer.columns)))
        if claim.variant == claim.against:
            raise UserError(f"{where}.claims.{name}: compares {claim.variant} with itself")
    for key, name in names:
        if name not in compared + baselines:
            raise UserError(f"{where}.{key}: {unknown('variant', name, compared + baselines)}")
    for key, name, choices in metrics:
        if name not in choices:
            raise UserError(f"{where}.{key}: {unknown('metric', name, choices)}. Others go under `metrics` first.")
    return metric, references


def _entry(spec: TrainSpec, variant: Variant, task: Task) -> Entry:
    trial = spec.trials[0]
    learner = build_learner(spec.learner, trial.options)
    blocks = {
        "options": trial.options["arguments"] if is_import_path(str(variant.model)) else trial.options,
        "training": trial.training.model_dump(include=learner.uses(trial.training) - PLANNED),
        "prepare": trial.prepare.model_dump(),
    }
    settings: dict[str, Any] = {
        f"{block}.{key}": value for block, given in blocks.items() for key, value in given.items()
    }
    settings |= {
        "training.validation": trial.hold_out or None,
        "training.refit": trial.refit or None,
        "init_seed": spec.init_seed,
    }
    if "training.loss" in settings:
        settings["training.loss"] = trial.training.loss_name(task.is_classification())
    if trial.training.steps:
        settings["training.epochs"] = None
    for key in trial.setting:
        tried = [each.setting[key] for each in spec.trials]
        settings[key] = [value for place, value in enumerate(tried) if value not in tried[:place]]
    return Entry(
        kind="sweep" if variant.sweep else "tuned" if trial.setting else "plain",
        model=str(variant.model),
        fingerprint=spec.fingerprint,
        settings={key: value for key, value in settings.items() if value is not None},
        required=variant.required,
    )
