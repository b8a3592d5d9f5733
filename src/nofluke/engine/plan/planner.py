"""Check a study in full, and resolve it into specs."""

from dataclasses import dataclass, replace
from typing import Any

from nofluke.config.imports import named_files
from nofluke.config.objects import labelled
from nofluke.config.params import BASELINES, Claim, Params, Study, Variant, study_key, task_of_suite
from nofluke.config.settings import located
from nofluke.config.training import Training
from nofluke.data.function_task import FiniteTask
from nofluke.data.no_data import NO_DATA
from nofluke.data.task import Task
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.code import Fingerprinter
from nofluke.engine.plan.entries import entries_of
from nofluke.engine.plan.losses import loss_kinds
from nofluke.engine.plan.specs import (
    DataSpec,
    Entry,
    EvaluateSpec,
    SuiteSpec,
    TrainSpec,
)
from nofluke.engine.plan.variants import resolve_task, resolve_variant
from nofluke.errors import UserError, unknown
from nofluke.hashing import short_hash
from nofluke.stats.metrics import Scorer
from nofluke.stats.reported import scorer_for
from nofluke.stats.suites import RANK


@dataclass(frozen=True)
class TaskPlan:
    data: DataSpec
    train: list[TrainSpec]
    evaluate: EvaluateSpec


@dataclass(frozen=True)
class StudyPlan:
    """The plan of a study, task by task. An ordinary study is a suite of one, with nothing to conclude across tasks."""

    name: str
    tasks: list[TaskPlan]
    suite: SuiteSpec | None

    def only(self, variants: set[str]) -> StudyPlan:
        """The plan for some of the variants, without the comparisons and claims that need the others."""
        entries = self.tasks[0].evaluate.variants
        gone = {name for name, entry in entries.items() if (entry.sweep or name) not in variants}

        def claims(given: dict[str, Claim]) -> dict[str, Claim]:
            return {name: claim for name, claim in given.items() if not gone & {claim.variant, claim.against}}

        def evaluation(spec: EvaluateSpec) -> EvaluateSpec:
            kept = {name: entry for name, entry in spec.variants.items() if name not in gone}
            references = [name for name in spec.references if name not in gone]
            references = references or [name for name, entry in kept.items() if entry.kind != "sweep"][:1]
            baselines = [name for name in spec.baselines if name not in gone]
            return spec.model_copy(
                update={
                    "variants": kept,
                    "references": references,
                    "baselines": baselines,
                    "claims": claims(spec.claims),
                }
            )

        tasks = [
            replace(
                task, train=[spec for spec in task.train if spec.name in variants], evaluate=evaluation(task.evaluate)
            )
            for task in self.tasks
        ]
        return replace(
            self, tasks=tasks, suite=self.suite and self.suite.model_copy(update={"claims": claims(self.suite.claims)})
        )


def plan_study(name: str, params: Params, sources: Fingerprinter) -> StudyPlan:
    study, variants = params.studies[name], params.variants_of(name)
    if not study.suite:
        return StudyPlan(name, [_plan_task(name, study, variants, sources)], None)
    tasks = []
    for task in study.suite:
        on_task = {key: variant.on_task(task, study) for key, variant in variants.items()}
        tasks.append(_plan_task(task_of_suite(name, task), study.on_task(task), on_task, sources))
    return StudyPlan(name, tasks, _across_tasks(name, study, tasks))


def _across_tasks(name: str, suite: Study, tasks: list[TaskPlan]) -> SuiteSpec:
    specs = [task.evaluate for task in tasks]
    shared = [set(scorer_for(build_task(spec.data_config), spec.metrics).test_columns()) for spec in specs]
    compared = [key for key, entry in specs[0].variants.items() if entry.kind != "sweep"]
    built_in = BASELINES if specs[0].task != NO_DATA else ()
    _check_claims(f"studies.{name}", suite, [*compared, *built_in], [*sorted(set.intersection(*shared)), RANK])
    trainings = zip(*(task.train for task in tasks), strict=True)
    fingerprints = {parts[0].name: short_hash(b"".join(part.encode() for part in parts)) for parts in trainings}
    return SuiteSpec(question=suite.question, margin=suite.compare.margin, claims=suite.claims, variants=fingerprints)


def _plan_task(name: str, study: Study, variants: dict[str, Variant], sources: Fingerprinter) -> TaskPlan:
    where = study_key(name)
    if not study.data:
        study = _with_named_metrics(where, study, variants)
    elif programs := [key for key, variant in variants.items() if not variant.model]:
        raise UserError(
            f"variants.{programs[0]}: a `run` or a `command` brings its own data, so its study has no `data`. "
            "To train on a study's rows, use a `fit_predict` function as the `model`."
        )
    with located(f"{where}.data"):
        task, config = resolve_task(study.data, study)
        if implied := task.implied_settings(loss_kinds(study, variants.values())):
            study = study.model_copy(update={"data": implied | study.data})
            task, config = resolve_task(study.data, study)
        study = _with_preferred_metrics(study, task)
        task_code = [type(task).__module__, *task.imports()]
        code = sources.fingerprint([*task_code, "nofluke.engine.datasets"], [*task.files(), *study.files])
    data = DataSpec(name=name, data_config=config, code=code)
    with located(f"{where}.training"):
        Training.model_validate(study.training)
    with located(f"{where}.metrics"):
        scorer = scorer_for(task, study.metrics)

    train = [resolve_variant(key, variant, study, task, sources) for key, variant in variants.items()]
    entries = entries_of(train, variants, task)
    baselines = _baselines(where, study, entries, task)
    metric, references = _check_comparisons(where, study, entries, task, scorer)
    searched = {key.rpartition(".")[2] for spec in train for trial in spec.trials for key in trial.setting}
    for key in study.tune:
        if key.rpartition(".")[2] not in searched:
            raise UserError(f"{where}.tune: no variant of this study has a setting {key!r}")
    is_tuned = any(trial.tuned for spec in train for trial in spec.trials)
    if study.trials and not is_tuned:
        raise UserError(f"{where}.trials: this is the budget of a search, and no variant has anything to `tune`")

    evaluate = EvaluateSpec(
        name=name,
        question=study.question,
        task=labelled(study.data.get("task", NO_DATA)),
        data_config=config,
        data=data.fingerprint,
        metrics=study.metrics,
        metric=metric,
        references=references,
        margin=study.compare.margin,
        baselines=baselines,
        tune_metric=_tune_metric(where, study, is_tuned, scorer, metric),
        test_rows=study.compare.test_rows or ("whole_task" if isinstance(task, FiniteTask) else "sample"),
        max_replicates=study.max_replicates,
        claims=study.claims,
        variants=entries,
        code=sources.fingerprint(
            [*task_code, *scorer.imports, "nofluke.engine.evaluation.evaluation"],
            [*named_files(study.metrics), *task.files(), *study.files],
        ),
    )
    return TaskPlan(data, train, evaluate)


def _with_named_metrics(where: str, study: Study, variants: dict[str, Variant]) -> Study:
    """Give a study without data the metrics that it names anywhere."""
    if not variants or any(variant.model for variant in variants.values()):
        raise UserError(f"{where}: the key `data` is required, unless every variant is a `run` function or a `command`")
    named = [study.compare.metric, study.compare.tune_metric, *(claim.metric for claim in study.claims.values())]
    metrics = dict(study.metrics)
    for name in filter(None, named):
        metrics.setdefault(name, {})
    if not metrics:
        raise UserError(f"{where}: name the score that decides, as in `metrics: {{loss: {{higher_is_better: false}}}}`")
    main = study.compare.metric or next(iter(metrics))
    return study.model_copy(update={"metrics": metrics, "compare": study.compare.model_copy(update={"metric": main})})


def _with_preferred_metrics(study: Study, task: Task) -> Study:
    """Let the rows choose the main metric, as rare classes do, unless the study names one."""
    if study.compare.metric or not (preferred := task.preferred_metrics()):
        return study
    metrics: dict[str, Any] = {name: {} for name in preferred} | study.metrics
    compare = study.compare.model_copy(update={"metric": preferred[0]})
    return study.model_copy(update={"metrics": metrics, "compare": compare})


def _built_in_baselines(study: Study, task: Task) -> list[str]:
    return list(dict.fromkeys([*BASELINES, *task.baselines()])) if study.data else []


def _baselines(where: str, study: Study, entries: dict[str, Entry], task: Task) -> list[str]:
    """What a variant has to beat, to beat guessing."""
    named, built_in = study.compare.baselines, _built_in_baselines(study, task)
    standard = [name for name in (*BASELINES, *task.required_baselines()) if name in built_in]
    baselines = standard if named is None else list(dict.fromkeys(named))
    compared = [name for name, entry in entries.items() if entry.kind != "sweep"]
    for name in baselines:
        _require(f"{where}.compare.baselines", "variant", name, compared + built_in)
    if compared and set(compared) <= set(baselines):
        raise UserError(f"{where}.compare.baselines: every variant is a baseline, so nothing is left to judge")
    for name, entry in entries.items():
        if entry.required and (not baselines or name in baselines):
            raise UserError(f"variants.{name}.required: name the variants that it has to beat, in `compare.baselines`")
    return baselines


def _tune_metric(where: str, study: Study, is_tuned: bool, scorer: Scorer, metric: str) -> str:
    """Settle the metric that a search chooses by.

    With data it is scored on validation rows. Without, the variants have to report such a score.
    """
    given = study.compare.tune_metric
    if is_tuned and not study.data and given in (None, metric):
        raise UserError(
            f"{where}.compare.tune_metric: name the score that `tune` chooses by, such as one on validation rows. "
            f"If {metric} chose, the reported scores would share the luck of that choice."
        )
    _require(f"{where}.compare.tune_metric", "metric", given or metric, scorer.test_columns())
    return given or metric


def _check_comparisons(
    where: str, study: Study, entries: dict[str, Entry], task: Task, scorer: Scorer
) -> tuple[str, list[str]]:
    """The main metric and the references, once every name in `compare` and `claims` is known to exist."""
    compared = [name for name, entry in entries.items() if entry.kind != "sweep"]
    if not compared:
        raise UserError(f"{where}: no variant has this `study`")
    baselines = _built_in_baselines(study, task)
    if taken := entries.keys() & set(baselines):
        raise UserError(f"variants.{min(taken)}: a baseline has this name, so choose another")

    metric = study.compare.metric or next(iter(scorer.columns))
    first = next(name for name in compared if name not in (study.compare.baselines or []))
    references = list(dict.fromkeys([study.compare.reference or first, *study.compare.rivals]))
    for place, name in enumerate(references):
        _require(f"{where}.compare.{'rivals' if place else 'reference'}", "variant", name, compared + baselines)
    _require(f"{where}.compare.metric", "metric", metric, scorer.test_columns())
    _check_claims(where, study, compared + baselines, [*scorer.columns, *scorer.goals])

    without_curves = [name for name, entry in entries.items() if not entry.has_curves]
    if without_curves and scorer.goals and (metric in scorer.goals or len(without_curves) == len(entries)):
        raise UserError(
            f"{where}.metrics: `steps_until` is read from the curves, and {without_curves[0]} records none. "
            "A network records them if its `training` has `eval_every`, and a `run` function with `nofluke.log`."
        )
    return metric, references


def _check_claims(where: str, study: Study, variants: list[str], metrics: list[str]) -> None:
    for name, claim in study.claims.items():
        if claim.variant == claim.against:
            raise UserError(f"{where}.claims.{name}: compares {claim.variant} with itself")
        _require(f"{where}.claims.{name}.variant", "variant", claim.variant, variants)
        _require(f"{where}.claims.{name}.{claim.relation}", "variant", claim.against, variants)
        if claim.metric:
            _require(f"{where}.claims.{name}.metric", "metric", claim.metric, metrics)


def _require(where: str, kind: str, name: str, choices: list[str]) -> None:
    if name not in choices:
        advice = ". Others go under `metrics` first." if kind == "metric" else ""
        raise UserError(f"{where}: {unknown(kind, name, choices)}{advice}")
