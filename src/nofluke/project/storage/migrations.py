"""Read what format 1 stored as if it were in today's format. No file is ever rewritten."""

from typing import Any

from pydantic_core import to_json

from nofluke.data.rows import Array
from nofluke.engine.plan.specs import TrainSpec
from nofluke.hashing import short_hash

# Format 1 named tasks and models by the paths of their classes.
_CATALOG_NAMES = {
    "Teacher": "teacher",
    "PublishedTeacher": "teacher_published",
    "LastDigit": "last_digit",
    "Waves": "waves",
    "Roots": "roots",
    "TableTask": "table",
    "FunctionTask": "function",
    "Transformer": "transformer",
    "MLP": "mlp",
    "LinearModel": "linear",
    "Trees": "trees",
    "GaussianProcess": "gaussian_process",
    "SigmoidLayer": "sigmoid_layer",
    "AttentionForecaster": "attention_forecaster",
    "Seq2SeqLSTM": "seq2seq_lstm",
    "CompanionMatrix": "companion_matrix",
    "OwnNetwork": "user_network",
    "OwnEstimator": "user_estimator",
    "OwnFunction": "user_function",
}

Record = dict[str, Any]


def upgraded_data(about: Record) -> Record:
    if about["format"] == 1:
        about["data_config"], about["metadata"] = _data_config(about.pop("sampling")), about.pop("problem")
    return about


def upgraded_run(about: Record) -> Record:
    if about["format"] == 1:
        spec = about["spec"] = about.pop("unit")
        about["fingerprint"] = short_hash(to_json(spec, indent=1) + b"\n")
        spec["learner"], spec["trials"] = _catalog_name(spec["learner"]), spec.pop("points")
        for trial in spec["trials"]:
            trial["data_config"] = _data_config(trial.pop("sampling"))
            trial["training"]["compile"] = trial["training"]["compile"] is not False
    return about


def upgraded_study(study: Record) -> Record:
    if study["format"] == 1:
        for variant in study["variants"].values():
            variant["chosen_trials"] = variant.pop("points", [])
    return study


def upgraded_weights(weights: dict[str, Array], stored_format: int, spec: TrainSpec, trial: int) -> dict[str, Array]:
    """Bring weights into today's layout. Format 1 kept the Transformer's tokens as [width, tokens]."""
    if stored_format > 1 or spec.learner != "transformer":
        return weights
    width = spec.trials[trial].options["width"]

    def tokens_first(values: Array) -> Array:
        return values.reshape(width, -1, *values.shape[1:]).swapaxes(0, 1).reshape(values.shape)

    changed = {name: weights[name].T for name in weights.keys() & {"table", "embedding.frequencies"}}
    changed["head.layers.0.weight"] = tokens_first(weights["head.layers.0.weight"].T).T
    if "embedding.bias" in weights:
        one_for_each_feature = weights["embedding.bias"].ndim == 2
        for name in ("embedding.weight", "embedding.bias"):
            changed[name] = weights[name].T if one_for_each_feature else tokens_first(weights[name])
    return weights | changed


def _data_config(sampling: Record | None) -> Record | None:
    return sampling and sampling | {"task": _catalog_name(sampling["task"])}


def _catalog_name(class_path: str) -> str:
    return _CATALOG_NAMES[class_path.rpartition(":")[2]]
