"""Say in a few words what each variant is, and how it was scored."""

import re
from typing import Any

from nofluke.config.objects import PREFIX
from nofluke.config.ranges import RANGES
from nofluke.stats.results import StudyResult

_BASELINES = {
    "random_guess": "a random answer",
    "constant": "one answer for every row",
    "last_value": "the last value, carried on",
    "seasonal": "the last season, repeated",
}
_MOST_SHOWN = 4


def setting(values: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={plain(value)}" for key, value in values.items())


def plain(value: Any) -> str:
    """An object from Python goes by its own name, and a search's range by its ends."""
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= set(RANGES):
        return "{} to {}".format(*next(iter(value.values())))
    return str(value).replace(PREFIX, "")


def metric_options(study: StudyResult) -> dict[str, Any]:
    """Of each column of test scores that has any."""
    return {
        column: definition for column, definition in study.definitions.items() if definition and "train_" not in column
    }


def description(study: StudyResult, name: str) -> str:
    """A variant's or a sweep's model, and the settings that set it apart from most of the others."""
    recipes = {
        key: {"model": variant.model, **variant.settings}
        for key, variant in study.variants.items()
        if not variant.baseline or variant.fingerprint
    }
    own = (recipes | study.sweep_settings).get(name)
    if own is None:
        return _BASELINES.get(name, "a baseline of the task" if name in study.variants else "")

    if name in study.variants and (sweep := study.variants[name].sweep) in study.sweeps:
        variant = study.variants[name]
        return setting(study.sweeps[sweep][variant.trial(0) if variant.point is None else variant.point].setting)
    same_model = [recipe for recipe in recipes.values() if recipe["model"] == own["model"]]

    def stands_out(key: str) -> bool:
        if not key.startswith("options."):
            values = [recipe.get(key) for recipe in recipes.values() if key in recipe or recipe in same_model]
            return 2 * values.count(own[key]) <= len(values)
        if same_model == [own]:
            return own[key] != 0
        values = [each.get(key) for each in same_model]
        return not values or values.count(own[key]) < 0.7 * len(values)

    shown = [key for key in own if key != "model" and stands_out(key)]
    words = [
        re.sub(r"^lambda(_\d+)?$", "your function", plain(own["model"])),
        *(setting({key: own[key]}) for key in shown[:_MOST_SHOWN]),
    ]
    return ", ".join(words) + ", …" * (len(shown) > _MOST_SHOWN)
