"""Resolve a variant into the recipes that its stage trains."""

import inspect
import json
from functools import partial
from itertools import product
from math import prod
from typing import Any

from nofluke.config.imports import is_import_path, load, option_names, own_code
from nofluke.config.params import Block, Grid, Study, Variant, merge_training
from nofluke.config.recipe import PLANNED, Prepare, Training
from nofluke.config.settings import located
from nofluke.config.units import Point, Sampling, TrainUnit
from nofluke.errors import UserError, unknown
from nofluke.planning.catalog import MODELS, OWN_MODELS, OWN_TASK, TASKS
from nofluke.planning.sources import Sources
from nofluke.rows import check_size
from nofluke.tasks.task import Task
from nofluke.training.learner import SHAPE_ARGUMENTS, Learner

MOST_POINTS = 200
_BLOCKS = ("training", "options", "prepare", "data")


def resolve_task(data: Block, study: Study) -> tuple[Task, Sampling]:
    options = dict(data)
    name = options.pop("task", None)
    if isinstance(name, str) and is_import_path(name):
        path, options = OWN_TASK, {**options, "function": name}
    elif isinstance(name, str) and name in TASKS:
        path = TASKS[name]
    else:
        raise unknown("task", name, [*TASKS, "file.py:function"])
    _check_storable(options)
    task = load(path).model_validate(options)
    check_size(task.values(), study.replicates)
    return task, Sampling(task=path, options=task.model_dump(), replicates=study.replicates, seed=study.seed)


def resolve_variant(name: str, variant: Variant, study: Study, sources: Sources) -> TrainUnit:
    where = f"variants.{name}"
    path, learner = _learner(variant, variant.options, where)
    with located(f"{where}.training"):
        training = Training.model_validate(merge_training(study.training, variant.training))
        heeded = learner.reads(training) | PLANNED
        idle = [key for key in variant.own_training() if key not in heeded]
        if idle:
            raise UserError(f"{idle[0]} would have no effect. This variant heeds: {', '.join(sorted(heeded))}")
    if variant.sweep and variant.tune:
        raise UserError(f"{where}: a variant has a `sweep` or a `tune`, not both")

    kind = "sweep" if variant.sweep else "tune"
    with located(f"{where}.{kind}"):
        grid = _qualified(variant.sweep or variant.tune, learner, training, _BLOCKS if variant.sweep else _BLOCKS[:-1])
        if not variant.sweep:
            grid = _shared_search(study.tune, learner, training) | grid
        if prod(map(len, grid.values())) > MOST_POINTS:
            raise UserError(f"{prod(map(len, grid.values())):,} combinations are over the limit of {MOST_POINTS}")

    points, imports, files = [], [path, "nofluke.training.packets:train_packet"], [*variant.files]
    for values in product(*grid.values()):
        setting = dict(zip(grid, values, strict=True))
        point, used, read = _point(setting, variant, study, f"{where}.{kind}" if setting else where)
        points.append(point)
        imports += used
        files += read
    return TrainUnit(
        name=name,
        study=variant.study,
        learner=path,
        replicates=study.replicates,
        seed=study.seed,
        init_seed=variant.init_seed,
        points=points,
        code=sources.fingerprint(imports, files),
    )


def _shared_search(grid: Grid, learner: Learner, training: Training) -> Grid:
    """The part of a study's search that a learner has settings for."""
    has = {f"training.{key}" for key in learner.reads(training)} | {f"options.{key}" for key in learner.option_names()}
    has |= {f"prepare.{key}" for key in Prepare.model_fields}
    return {full_name(key): values for key, values in grid.items() if full_name(key) in has}


def full_name(key: str) -> str:
    return key if "." in key else f"training.{key}" if key in Training.model_fields else f"options.{key}"


def _qualified(grid: Grid, learner: Learner, training: Training, blocks: tuple[str, ...]) -> Grid:
    for key, values in grid.items():
        block, _, setting = full_name(key).partition(".")
        if block not in blocks:
            raise unknown("block", block, blocks)
        if block == "training" and setting not in learner.reads(training):
            raise unknown("training setting", setting, sorted(learner.reads(training)))
        if any(values.count(value) > 1 for value in values):
            raise UserError(f"{key} lists a value twice: {values}")
    return {full_name(key): values for key, values in grid.items()}


def _point(setting: Block, variant: Variant, study: Study, where: str) -> tuple[Point, list[str], list[str]]:
    """One recipe, with the import paths and the files that it uses."""
    changed: dict[str, Block] = {block: {} for block in _BLOCKS}
    for key, value in setting.items():
        block, _, name = key.partition(".")
        changed[block][name] = value

    _, learner = _learner(variant, variant.options | changed["options"], where)
    with located(f"{where}.prepare"):
        prepare = Prepare.model_validate(variant.prepare | changed["prepare"])
        if learner.takes_raw_rows and prepare != Prepare():
            raise UserError("a fit_predict function is given the raw rows, so this would have no effect")
        if prepare.features:
            load(prepare.features)
    with located(f"{where}.training"):
        merged = merge_training(merge_training(study.training, variant.training), changed["training"])
        given = Training.model_validate(merged)
        learner.check(given, classes=resolve_task(study.data, study)[0].is_classification())
        imports = learner.imports(given) + ([prepare.features] if prepare.features else [])
    training = Training.model_validate(given.model_dump(include=learner.reads(given) - PLANNED))

    sampling, files = None, learner.files()
    if changed["data"]:
        with located(f"{where}.data"):
            task, sampling = resolve_task(study.data | changed["data"], study)
        imports, files = [*imports, sampling.task, *task.imports()], [*files, *task.files(), *study.files]
    tuned = bool(setting) and not variant.sweep
    if given.refit and training.patience:
        raise UserError(f"{where}.training: `refit` leaves no validation rows for `patience`")
    # Without `refit`, all of a tuned study's variants set rows aside, so that all learn from the same.
    validates = tuned or training.patience or (study.tune and not variant.sweep and not given.refit)
    point = Point(
        setting=setting,
        options=learner.model_dump(),
        training=training,
        prepare=prepare,
        group=given.group or learner.group(training),
        hold_out=given.validation if validates else 0.0,
        refit=tuned and given.refit,
        sampling=sampling,
    )
    return point, imports, files


def _learner(variant: Variant, options: Block, where: str) -> tuple[str, Learner]:
    model = variant.model or ""
    with located(f"{where}.model"):
        if is_import_path(model):
            path, options = OWN_MODELS[_kind(load(model), options)], {"source": model, "arguments": options}
        elif model in MODELS:
            path = MODELS[model]
        else:
            raise unknown("model", model, [*MODELS, "file.py:Name"])
    with located(f"{where}.options"):
        _check_storable(options)
        return path, load(path).model_validate(options)


def _check_storable(options: Block) -> None:
    """A stage reads its unit from JSON, which would turn a key 0 into "0" and infinity into null."""
    if json.loads(json.dumps(options, default=repr), parse_constant=repr) != options:
        raise UserError(
            "only text keys and plain, finite values can be passed on. "
            "For others, name a function of your own that supplies them."
        )


def _kind(own: Any, options: Block) -> str:
    """What sort of model a user's class or function gives."""
    if isinstance(own, type):
        made = own
    elif not inspect.isroutine(own) and not isinstance(own, partial):
        raise UserError("name a class or a function, not an instance, so that each replicate has a fresh one")
    elif getattr(own, "__name__", "") == "fit_predict":
        return "fit_predict"
    elif set(arguments := option_names(own, options)) & set(SHAPE_ARGUMENTS):
        return "network"
    elif arguments[2:3] == ["seed"]:
        return "fit_predict"
    else:
        with own_code("building the model"):
            made = type(own(**options))
    if {base.__module__.partition(".")[0] for base in made.__mro__} & {"torch", "keras"}:
        return "network"
    if hasattr(made, "fit") and hasattr(made, "predict"):
        return "estimator"
    raise UserError(f"{made.__name__} is no torch.nn.Module, Keras model or scikit-learn estimator")
