"""Turn a variant's `sweep` and `tune`, and its study's `tune`, into the settings of each of its trials."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from nofluke.config.imports import accepted, is_code, load
from nofluke.config.params import Block, Study, Variant, merge_training
from nofluke.config.ranges import Space
from nofluke.config.settings import located
from nofluke.config.training import PLANNED, Prepare, Training
from nofluke.engine.plan.sampling import combinations, settings_to_try
from nofluke.errors import UserError, unknown
from nofluke.models.programs.program import Program
from nofluke.training.learner import Learner

BETAS = ("beta1", "beta2")  # the two `betas`, which may be varied apart
_BLOCKS = ("training", "options", "prepare", "data")
_MOST_IN_ALL = 10_000


class Choice(NamedTuple):
    """What sets one trial apart. Each key starts with its block, as in `training.lr`."""

    point: int
    swept: Block
    searched: Block
    ranges: Space  # of those searched settings that have one

    @property
    def setting(self) -> Block:
        return self.swept | self.searched

    @property
    def block(self) -> str:
        """Where in the variant an error in it lies."""
        return ".sweep" if self.swept and not self.searched else ".tune" if self.searched else ""


def choices_of(variant: Variant, study: Study, learner: Learner, training: Training, where: str) -> list[Choice]:
    """Each point of a sweep gets the search that a variant with its settings would get."""
    used = used_by_any_trial(variant.tune | variant.sweep, learner, training)
    with located(f"{where}.sweep"):
        sweep = _qualified(variant.sweep, learner, training, used | PLANNED, _BLOCKS)
        points = combinations(sweep)
    with located(f"{where}.tune"):  # A search may not change the rows that it is judged on.
        own = _qualified(variant.tune, learner, training, used, _BLOCKS[:-1])
        if both := own.keys() & sweep.keys():
            raise UserError(f"{min(both)} is also in its `sweep`, and a setting is either swept or tuned")
    choices = []
    for point, swept in enumerate(points):
        with located(f"{where}.sweep.training"):
            at_point = changed_training(training.model_dump(exclude_unset=True), by_block(swept)["training"])
        with located(f"{where}.tune"):
            idle = used - used_by_any_trial(variant.tune, learner, at_point)
            space = _shared_search(study.tune, learner, at_point) | own
            space = {key: values for key, values in space.items() if key not in swept and _setting(key) not in idle}
            ranges = {key: values for key, values in space.items() if isinstance(values, dict)}
            choices += [
                Choice(point, swept, searched, ranges) for searched in settings_to_try(space, study.trials, study.seed)
            ]
        if len(choices) > _MOST_IN_ALL:
            raise UserError(f"{where}: a search at each point of its sweep makes over {_MOST_IN_ALL:,} trials")
    return choices


@contextmanager
def advice_on_whole_numbers(choice: Choice) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not any(f"integer, not {choice.searched[key]!r}" in str(error) for key in choice.ranges):
            raise
        raise UserError(f"{error}. For whole numbers, the ranges are `int_uniform` and `int_log_uniform`") from None


def by_block(setting: Block) -> dict[str, Block]:
    changed: dict[str, Block] = {block: {} for block in _BLOCKS}
    for key, value in setting.items():
        block, name, *option = key.split(".", 2)
        changed[block][name] = changed[block].get(name, {}) | {option[0]: value} if option else value
    return changed


def changed_training(given: Block, changes: Block) -> Training:
    merged = merge_training(given, changes)
    if merged.keys() & set(BETAS):
        betas = merged.get("betas", Training().betas)
        merged["betas"] = [merged.pop(name, beta) for name, beta in zip(BETAS, betas, strict=True)]
    return Training.model_validate(merged)


def used_by_any_trial(space: Space, learner: Learner, training: Training) -> set[str]:
    """The optimiser and the schedule decide which other settings apply, and a grid may vary them."""
    if learner.takes_raw_rows:  # which has its own meanings for these
        return learner.uses(training)
    given, names = training.model_dump(exclude_unset=True), ("optimizer", "schedule")
    choices = {name: space.get(name) or space.get(f"training.{name}") or [getattr(training, name)] for name in names}
    changes = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return {key for change in changes for key in learner.uses(changed_training(given, change))}


def passed_on(learner: Learner) -> set[str]:
    """The training settings that a user's function or command has arguments for."""
    return (Training.model_fields.keys() - PLANNED) & set(learner.option_names()) if learner.takes_raw_rows else set()


def _shared_search(space: Space, learner: Learner, training: Training) -> Space:
    """The part of a study's search that a learner has settings for."""
    used, has = learner.uses(training), {f"options.{key}" for key in learner.option_names()}
    has |= {f"prepare.{key}" for key in Prepare.model_fields}
    named = {_full_name(key, learner): values for key, values in space.items()}
    return {
        key: values
        for key, values in named.items()
        if (_setting(key) in used or ".".join(key.split(".")[:2]) in has) and _applies(key, training)
    }


def _setting(key: str) -> str | None:
    """The field of `Training` that a full name changes, if any."""
    block, name, *_ = key.split(".")
    return None if block != "training" else "betas" if name in BETAS else name


def _applies(key: str, training: Training) -> bool:
    """An option of an optimiser, for one, is searched only where the variant's optimiser has it."""
    _, setting, *option = key.split(".")
    if not option:
        return True
    source: Any = getattr(training, setting.removesuffix("_options"), None)
    return is_code(source) and bool(accepted(load(source), **{option[0]: None}))


def _full_name(key: str, learner: Learner) -> str:
    if key.removeprefix("training.") in passed_on(learner):
        return f"options.{key.removeprefix('training.')}"
    if isinstance(learner, Program) and "." not in key and key not in learner.uses(Training()):
        return f"options.{key}"
    if key.partition(".")[0] in Training.model_fields or (key in BETAS and key not in learner.option_names()):
        return f"training.{key}"
    return key if "." in key else f"options.{key}"


def _qualified(space: Space, learner: Learner, training: Training, used: set[str], blocks: tuple[str, ...]) -> Space:
    for key, values in space.items():
        is_known = key in (*learner.option_names(), *Training.model_fields)
        if not is_known and _applies(f"training.optimizer_options.{key}", training):
            raise UserError(f"{key} is an option of the optimiser, so write `optimizer_options.{key}`")
        name = _full_name(key, learner)
        if (block := name.partition(".")[0]) not in blocks:
            raise unknown("block", block, blocks)
        if block == "training" and _setting(name) not in used:
            raise unknown("training setting", name.partition(".")[2], sorted(used))
        if isinstance(values, list) and any(values.count(value) > 1 for value in values):
            raise UserError(f"{key} lists a value twice: {values}")
    return {_full_name(key, learner): values for key, values in space.items()}
