"""Tell a network, an estimator and a `fit_predict` function apart, by what a user's model is or returns."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from nofluke.config.imports import accepted, option_names, parameters_of, user_code
from nofluke.config.objects import unwrapped
from nofluke.config.training import Prepare, Training
from nofluke.data.preprocessing import Preprocessing
from nofluke.data.seeds import Seeds, preserving_generators
from nofluke.data.task import Task, sample_with_rows
from nofluke.errors import UserError
from nofluke.models.user_defined import shape_arguments
from nofluke.training.learner import SHAPE_ARGUMENTS, Job

_EXAMPLE_ROWS = 1000


def kind_of(source: Any, options: dict[str, Any], example: Callable[[], Job]) -> str:
    """The name of the learner for a user's class or function. A function that builds a model is called once."""
    if isinstance(source, type):
        return _kind_of_model(source)
    if not inspect.isroutine(source) and not isinstance(source, partial):
        raise UserError(
            "name a class or a function, not an instance, so that each replicate has a fresh one. "
            "In Python, `lambda: nn.Sequential(...)` will do."
        )
    if _needs_rows(source, options):
        return "user_function"
    option_names(source, options)
    with preserving_generators():
        asks_for_shapes = accepted(source, **dict.fromkeys(SHAPE_ARGUMENTS)).keys() - options.keys()
        shapes = shape_arguments(source, example()) if asks_for_shapes else {}
        with user_code("building the model"):
            return _kind_of_model(source(**shapes | unwrapped(options)))


def example_job(task: Task, prepare: dict[str, Any], seed: int, replicates: int) -> Job:
    """A job with some of the first replicate's training rows, which give a model its shapes."""
    seeds, settings = Seeds(seed, 0), Prepare.model_validate(prepare)
    with user_code("drawing rows to build the model for"):
        rows = sample_with_rows(task, seed, 0, replicates)["train"].take(slice(_EXAMPLE_ROWS))
        prepared = Preprocessing.fit(settings, task.metadata(), rows, seeds).rows(rows)
    return Job(task.metadata(), Training(), [seeds], [prepared])


def refuse_own_training_step(model: Any) -> None:
    if callable(getattr(model, "training_step", None)):
        raise UserError(
            f"{_class_name(model)} has a `training_step`, which would never be called, since a `model` is trained by "
            "nofluke's own loop. To train it your way, give the variant a `run` function that calls your Trainer. "
            "To use only its `forward`, wrap it in `nn.Sequential`."
        )


def _needs_rows(function: Callable[..., Any], options: dict[str, Any]) -> bool:
    """Whether it takes three arguments before its options, and no option or shape can fill the first two."""
    leading = [parameter for parameter in parameters_of(function)[:3] if parameter.kind < parameter.VAR_POSITIONAL]
    if len(leading) < 3 or any(parameter.name in options for parameter in leading[:2]):
        return False
    required = {parameter.name for parameter in leading[:2] if parameter.default is parameter.empty}
    return not required <= set(SHAPE_ARGUMENTS)


def _kind_of_model(model: Any) -> str:
    """Name the learner for a class or an instance. Libraries are known by name, so none has to be imported."""
    bases = (model if isinstance(model, type) else type(model)).__mro__
    if {base.__module__.partition(".")[0] for base in bases} & {"torch", "keras"}:
        refuse_own_training_step(model)
        return "user_network"
    if hasattr(model, "fit") and any(hasattr(owner, "predict") for owner in (model, *bases)):
        return "user_estimator"
    raise UserError(f"{_class_name(model)} is no torch.nn.Module, Keras model or scikit-learn estimator")


def _class_name(model: Any) -> str:
    return (model if isinstance(model, type) else type(model)).__name__
