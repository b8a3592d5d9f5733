"""Resolve a variant into the recipes that its stage trains."""

import json
from functools import partial
from itertools import product
from math import prod
from typing import Any

from nofluke.config.imports import accepted, is_code, load, named_files
from nofluke.config.objects import Source, labelled
from nofluke.config.params import Block, Grid, Study, Variant, merge_training
from nofluke.config.recipe import PLANNED, DataConfig, Prepare, Training
from nofluke.config.settings import located
from nofluke.data.function_task import takes_rows
from nofluke.data.no_data import NO_DATA, NoData
from nofluke.data.rows import check_size
from nofluke.data.table_task import TableTask
from nofluke.data.task import Task
from nofluke.engine.plan.catalog import MODELS, TASKS, build_learner, task_class
from nofluke.engine.plan.code import Fingerprinter
from nofluke.engine.plan.specs import Scoring, TrainSpec, Trial
from nofluke.errors import UserError, unknown
from nofluke.models.kinds import example_job, kind_of
from nofluke.models.programs.program import Program
from nofluke.stats.metrics import Scorer
from nofluke.training.learner import Learner

MOST_TRIALS = 200
_BLOCKS = ("training", "options", "prepare", "data")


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
    check_size(task.values(), study.replicates)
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
        used_settings = _used_by_any_trial(variant.sweep or variant.tune, learner, training) | PLANNED
        idle = [key for key in variant.own_training() if key not in {*used_settings, *_passed_on(learner)}]
        if idle:
            raise UserError(f"{idle[0]} would have no effect. This variant uses: {', '.join(sorted(used_settings))}")
    if variant.sweep and variant.tune:
        raise UserError(f"{where}: a variant has a `sweep` or a `tune`, not both")

    kind = "sweep" if variant.sweep else "tune"
    with located(f"{where}.{kind}"):
        grid = _qualified(variant.sweep or variant.tune, learner, training, bool(variant.sweep))
        if not variant.sweep:
            grid = _shared_search(study.tune, learner, training) | grid
        if prod(map(len, grid.values())) > MOST_TRIALS:
            raise UserError(f"{prod(map(len, grid.values())):,} combinations are over the limit of {MOST_TRIALS}")

    imports: list[Source] = [type(learner).__module__, "nofluke.engine.workers.work_items"]
    trials, files = [], [*variant.files]
    for values in product(*grid.values()):
        setting = dict(zip(grid, values, strict=True))
        trial, used, read = _trial(catalog_name, setting, variant, study, task, f"{where}.{kind}" if setting else where)
        trials.append(trial)
        imports += used
        files += read
    scoring = None
    if any(trial.training.eval_every for trial in trials):
        metrics = {key: each for key, each in study.metrics.items() if "steps_until" not in each}
        scoring = Scoring(data_config=resolve_task(study.data, study)[1], metrics=metrics)
        imports += [Scorer.__module__, type(task).__module__, *task.imports(), *Scorer(task, metrics).imports]
        files += [*named_files(metrics), *task.files(), *study.files]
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
        code=sources.fingerprint(imports, files),
    )


def _used_by_any_trial(grid: Grid, learner: Learner, training: Training) -> set[str]:
    """The optimiser and the schedule decide which other settings apply, and a grid may vary them."""
    if learner.takes_raw_rows:  # which has its own meanings for these
        return learner.uses(training)
    given, names = training.model_dump(exclude_unset=True), ("optimizer", "schedule")
    choices = {name: grid.get(name) or grid.get(f"training.{name}") or [getattr(training, name)] for name in names}
    changes = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return {key for each in changes for key in learner.uses(Training.model_validate(merge_training(given, each)))}


def _passed_on(learner: Learner) -> set[str]:
    """The training settings that a user's function or command has arguments for."""
    return (Training.model_fields.keys() - PLANNED) & set(learner.option_names()) if learner.takes_raw_rows else set()


def _with_training_as_options(variant: Variant, study: Study, learner: Learner) -> Variant:
    """Only those that the params give, so that the function's own defaults hold otherwise."""
    given = merge_training(study.training, variant.training)
    passed = {key: value for key, value in given.items() if key in _passed_on(learner) and value is not None}
    return variant.model_copy(update={"options": passed | variant.options})


def _shared_search(grid: Grid, learner: Learner, training: Training) -> Grid:
    """The part of a study's search that a learner has settings for."""
    has = {f"training.{key}" for key in learner.uses(training)} | {f"options.{key}" for key in learner.option_names()}
    has |= {f"prepare.{key}" for key in Prepare.model_fields}
    named = {_full_name(key, learner): values for key, values in grid.items()}
    return {
        key: values for key, values in named.items() if ".".join(key.split(".")[:2]) in has and _applies(key, training)
    }


def _applies(key: str, training: Training) -> bool:
    """An option of an optimiser, for one, is searched only where the variant's optimiser has it."""
    _, setting, *option = key.split(".")
    if not option:
        return True
    source: Any = getattr(training, setting.removesuffix("_options"), None)
    return is_code(source) and bool(accepted(load(source), **{option[0]: None}))


def _full_name(key: str, learner: Learner) -> str:
    if key.removeprefix("training.") in _passed_on(learner):
        return f"options.{key.removeprefix('training.')}"
    if isinstance(learner, Program) and "." not in key and key not in learner.uses(Training()):
        return f"options.{key}"
    if key.partition(".")[0] in Training.model_fields:
        return f"training.{key}"
    return key if "." in key else f"options.{key}"


def _qualified(grid: Grid, learner: Learner, training: Training, sweep: bool) -> Grid:
    """A search may not change the rows that it is judged on, but a sweep may."""
    blocks = _BLOCKS if sweep else _BLOCKS[:-1]
    settings = _used_by_any_trial(grid, learner, training) | (PLANNED if sweep else set())
    for key, values in grid.items():
        if key not in (*learner.option_names(), *Training.model_fields) and _applies(
            f"training.optimizer_options.{key}", training
        ):
            raise UserError(f"{key} is an option of the optimiser, so write `optimizer_options.{key}`")
        block, _, setting = _full_name(key, learner).partition(".")
        if block not in blocks:
            raise unknown("block", block, blocks)
        if block == "training" and setting.partition(".")[0] not in settings:
            raise unknown("training setting", setting, sorted(settings))
        if any(values.count(value) > 1 for value in values):
            raise UserError(f"{key} lists a value twice: {values}")
    return {_full_name(key, learner): values for key, values in grid.items()}


def _trial(
    catalog_name: str, setting: Block, variant: Variant, study: Study, task: Task, where: str
) -> tuple[Trial, list[Source], list[str]]:
    """One recipe, with the import paths and the files that it uses."""
    changed: dict[str, Block] = {block: {} for block in _BLOCKS}
    for key, value in setting.items():
        block, name, *option = key.split(".", 2)
        changed[block][name] = changed[block].get(name, {}) | {option[0]: value} if option else value

    learner = _learner(catalog_name, variant, variant.options | changed["options"], where)
    with located(f"{where}.prepare"):
        prepare = Prepare.model_validate(variant.prepare | changed["prepare"])
        if learner.takes_raw_rows and prepare != Prepare():
            raise UserError("this variant's own code is given the raw rows or none, so this would have no effect")
        if prepare.features:
            load(prepare.features)
    with located(f"{where}.training"):
        merged = merge_training(merge_training(study.training, variant.training), changed["training"])
        given = Training.model_validate(merged)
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
    tuned = bool(setting) and not variant.sweep
    if given.refit and training.patience:
        raise UserError(f"{where}.training: `refit` leaves no validation rows for `patience`")
    # Without `refit`, all of a tuned study's variants set rows aside, so that they train on the same rows.
    validates = tuned or training.patience or (study.tune and not variant.sweep and not given.refit)
    # A variant that is tuned alone would otherwise have fewer rows than its rivals.
    refit = given.refit if "refit" in given.model_fields_set else not study.tune and not training.patience
    if isinstance(learner, Program):  # which has its own validation rows
        validates = refit = False
    trial = Trial(
        setting=setting,
        options=learner.model_dump(),
        training=training,
        prepare=prepare,
        group=given.group or learner.group(training),
        hold_out=given.validation if validates else 0.0,
        refit=tuned and refit,
        data_config=config,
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
    grid = variant.sweep or study.tune | variant.tune
    first = {key.removeprefix("options."): values[0] for key, values in grid.items()}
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
    """A stage reads its spec from JSON, which would turn a key 0 into "0" and infinity into null."""
    stored = labelled(options)
    if json.loads(json.dumps(stored, default=repr), parse_constant=repr) != stored:
        raise UserError(
            "only text keys and plain, finite values can be passed on. "
            "For others, name a function of your own that supplies them."
        )
