"""Resolve a variant into the recipes that its stage trains."""

import json
from functools import partial
from typing import Any

from nofluke.config.imports import accepted, is_code, load, named_files
from nofluke.config.objects import Source, labelled
from nofluke.config.params import Block, Study, Variant, merge_training
from nofluke.config.ranges import value_at
from nofluke.config.settings import located
from nofluke.config.training import PLANNED, DataConfig, Prepare, Training
from nofluke.data.function_task import takes_rows
from nofluke.data.no_data import NO_DATA, NoData
from nofluke.data.rows import check_size
from nofluke.data.table_task import TableTask
from nofluke.data.task import Task
from nofluke.engine.plan.catalog import MODELS, TASKS, build_learner, task_class
from nofluke.engine.plan.choices import (
    Choice,
    advice_on_whole_numbers,
    by_block,
    changed_training,
    choices_of,
    passed_on,
    used_by_any_trial,
)
from nofluke.engine.plan.code import Fingerprinter
from nofluke.engine.plan.races import race_of
from nofluke.engine.plan.specs import Scoring, TrainSpec, Trial
from nofluke.errors import UserError, unknown
from nofluke.models.kinds import example_job, kind_of
from nofluke.models.programs.program import Program
from nofluke.stats.metrics import Scorer
from nofluke.training.learner import Learner


def resolve_task(data: Block, study: Study) -> tuple[Task, DataConfig]:
    options = dict(data)
    name = options.pop("task", None)
    if not data:
        catalog_name = NO_DATA
    elif is_code(name):
        options["function"] = name
        catalog_name = "function" if takes_rows(options) else "finite_function"
    elif isinstance(name, str) and name in TASKS:
        catalog_name = name
    else:
        raise unknown("task", name, [*TASKS, "file.py:function"])
    _check_storable(options)
    task = task_class(catalog_name).model_validate(options).settled()
    check_size(task.values(), study.max_replicates or study.replicates)
    return task, DataConfig(task=catalog_name, options=task.model_dump(), replicates=study.replicates, seed=study.seed)


def resolve_variant(name: str, variant: Variant, study: Study, task: Task, sources: Fingerprinter) -> TrainSpec:
    where = f"variants.{name}"
    if variant.model and isinstance(task, NoData):
        raise UserError(
            f"{where}: a `model` needs rows, so its study needs `data`. "
            "A function that brings its own data and returns scores goes under `run`."
        )
    with located(f"{where}.{variant.kinds[0]}"):
        catalog_name = _catalog_name(variant, study, task)
    learner = _learner(catalog_name, variant, variant.options, where)
    variant = _with_training_as_options(variant, study, learner)
    with located(f"{where}.training"):
        training = Training.model_validate(merge_training(study.training, variant.training))
        used_settings = used_by_any_trial(variant.tune | variant.sweep, learner, training) | PLANNED
        idle = [key for key in variant.own_training() if key not in {*used_settings, *passed_on(learner)}]
        if idle:
            raise UserError(f"{idle[0]} would have no effect. This variant uses: {', '.join(sorted(used_settings))}")

    imports: list[Source] = [type(learner).__module__, "nofluke.engine.workers.variant"]
    trials, files = [], [*variant.files]
    choices = choices_of(variant, study, learner, training, where)
    for choice in choices:
        with advice_on_whole_numbers(choice):
            trial, used, read = _trial(catalog_name, choice, variant, study, task, where + choice.block)
        trials.append(trial)
        imports += used
        files += read
    scoring = None
    if any(trial.training.eval_every for trial in trials):
        metrics = {key: metric for key, metric in study.metrics.items() if "steps_until" not in metric}
        scoring = Scoring(data_config=resolve_task(study.data, study)[1], metrics=metrics)
    race = race_of(trials, study, task, lambda: resolve_task(study.data, study)[1])
    if race:
        imports.append("nofluke.engine.racing")
    for scored in filter(None, [scoring, race.scoring if race else None]):
        imports += [Scorer.__module__, type(task).__module__, *task.imports(), *Scorer(task, scored.metrics).imports]
        files += [*named_files(scored.metrics), *task.files(), *study.files]
    if isinstance(task, TableTask):
        imports.append("pandas")  # which encodes the columns
    if sources.fingerprint(imports).project.keys() & sources.fingerprint(task.imports()).project.keys():
        files += [*task.files(), *study.files]  # the code that they share may read these when it is imported
    return TrainSpec(
        name=name,
        study=variant.study,
        learner=catalog_name,
        replicates=study.replicates,
        seed=study.seed,
        init_seed=variant.init_seed,
        same_start=variant.same_start,
        trials=trials,
        scoring=scoring,
        ranges={key: values for choice in choices for key, values in choice.ranges.items()},
        race=race,
        code=sources.fingerprint(imports, files),
    )


def _with_training_as_options(variant: Variant, study: Study, learner: Learner) -> Variant:
    """Pass training settings on to a user's function that has arguments for them.

    Only those that the params give are passed, so that its own defaults hold otherwise.
    """
    given = merge_training(study.training, variant.training)
    passed = {key: value for key, value in given.items() if key in passed_on(learner) and value is not None}
    return variant.model_copy(update={"options": passed | variant.options})


def _trial(
    catalog_name: str, choice: Choice, variant: Variant, study: Study, task: Task, where: str
) -> tuple[Trial, list[Source], list[str]]:
    """One recipe, with the import paths and the files that it uses."""
    changed = by_block(choice.setting)
    learner = _learner(catalog_name, variant, variant.options | changed["options"], where)
    with located(f"{where}.prepare"):
        prepare = Prepare.model_validate(variant.prepare | changed["prepare"])
        if learner.takes_raw_rows and prepare != Prepare():
            raise UserError("this variant's own code is given the raw rows or none, so this would have no effect")
        if prepare.features:
            load(prepare.features)
    with located(f"{where}.training"):
        given = changed_training(merge_training(study.training, variant.training), changed["training"])
    with located(where if isinstance(learner, Program) else f"{where}.training"):
        learner.check(given, classes=task.is_classification())
        _check_storable(given.options())
        imports = learner.imports(given) + ([prepare.features] if prepare.features else [])
        training = learner.settled(given)

    config, files = None, [*learner.files(), *named_files(training.options())]
    if changed["data"]:
        with located(f"{where}.data"):
            task, config = resolve_task(study.data | changed["data"], study)
        imports, files = [*imports, type(task).__module__, *task.imports()], [*files, *task.files(), *study.files]
    tuned = bool(choice.searched)
    if given.refit and training.patience:
        raise UserError(f"{where}.training: `refit` leaves no validation rows for `patience`")
    # Without `refit`, all of a tuned study's variants set rows aside, so that they train on the same rows.
    validates = tuned or training.patience or (study.tune and not given.refit)
    # A variant that is tuned alone would otherwise have fewer rows than its rivals.
    refit = given.refit if "refit" in given.model_fields_set else not study.tune and not training.patience
    if isinstance(learner, Program):  # which has its own validation rows
        validates = refit = False
    trial = Trial(
        setting=choice.setting,
        options=learner.model_dump(),
        training=training,
        prepare=prepare,
        group=given.group or learner.group(training),
        hold_out=given.validation if validates else 0.0,
        refit=tuned and refit,
        data_config=config,
        point=choice.point,
        tuned=list(choice.searched),
        values=task.values() if config else 0,
    )
    return trial, imports, files


def _catalog_name(variant: Variant, study: Study, task: Task) -> str:
    if variant.run is not None:
        load(variant.run)
        return "run"
    if variant.command:
        return "command"
    model = variant.model or ""
    if is_code(model):
        source = load(model)
        example = partial(example_job, task, variant.prepare, study.seed, study.replicates)
        return kind_of(source, _first_options(source, variant, study), example)
    if not isinstance(model, str) or model not in MODELS:
        raise unknown("model", model, [*MODELS, "file.py:Name"])
    return model


def _first_options(source: Any, variant: Variant, study: Study) -> Block:
    """The variant's options, and the first value of any other that a sweep or a search gives its model."""
    space = study.tune | variant.tune | variant.sweep
    first = {key.removeprefix("options."): value_at(values, 0) for key, values in space.items()}
    return (accepted(source, **first) if callable(source) else {}) | variant.options


def _learner(catalog_name: str, variant: Variant, options: Block, where: str) -> Learner:
    if variant.command:
        options = {"command": list(map(str, variant.command)), "arguments": options}
    elif catalog_name not in MODELS:
        options = {"source": variant.run or variant.model, "arguments": options}
    with located(f"{where}.options"):
        _check_storable(options)
        learner = build_learner(catalog_name, options)
        learner.option_names()  # which refuses those that it does not have
        return learner


def _check_storable(options: Block | list[Block]) -> None:
    """Refuse options that JSON cannot hold.

    A stage reads its spec from JSON, which would turn a key 0 into "0" and infinity into null.
    """
    stored = labelled(options)
    if json.loads(json.dumps(stored, default=repr), parse_constant=repr) != stored:
        raise UserError(
            "only text keys and plain, finite values can be passed on. "
            "For others, name a function of your own that supplies them."
        )
