"""Say in a few words what each variant is."""

from typing import Any

from nofluke.stats.results import StudyResult

_BASELINES = {"random_guess": "a random answer", "constant": "one answer for every row"}
_MOST_SHOWN = 4


def setting(values: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in values.items())


def description(study: StudyResult, name: str) -> str:
    """A variant's or a sweep's model, and the settings that set it apart from most of the others."""
    recipes = {key: {"model": each.model, **each.settings} for key, each in study.variants.items() if not each.baseline}
    own = (recipes | study.sweep_settings).get(name)
    if own is None:
        return _BASELINES.get(name, "a baseline of the task" if name in study.variants else "")

    def stands_out(key: str) -> bool:
        is_option = key.startswith("options.")
        peers = [each for each in recipes.values() if not is_option or each["model"] == own["model"]]
        values = [each.get(key) for each in peers if is_option or key in each]
        is_studied = is_option and values.count(own[key]) < 0.7 * len(values)
        is_alone = is_option and peers == [own] and own[key] != 0
        return is_studied or is_alone or 2 * values.count(own[key]) <= len(values)

    shown = [key for key in own if key != "model" and stands_out(key)]
    words = [own["model"], *(setting({key: own[key]}) for key in shown[:_MOST_SHOWN])]
    return ", ".join(words) + ", …" * (len(shown) > _MOST_SHOWN)
