"""The built-in tasks and models, under the names that params.yaml and the stored results use."""

from collections.abc import Callable, Iterator
from typing import Any

from nofluke.config.training import DataConfig
from nofluke.data.arrays_task import ArraysTask
from nofluke.data.function_task import FiniteTask, FunctionTask
from nofluke.data.no_data import NO_DATA, NoData
from nofluke.data.series_task import SeriesTask
from nofluke.data.table_task import TableTask
from nofluke.data.task import Task
from nofluke.engine import racing
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.runs import Run
from nofluke.models.gaussian_process import GaussianProcess
from nofluke.models.linear import LinearModel
from nofluke.models.programs.command import Command
from nofluke.models.programs.run_function import RunFunction
from nofluke.models.trees import Trees
from nofluke.models.user_estimator import UserEstimator
from nofluke.models.user_function import UserFunction
from nofluke.stats.metrics import Scorer
from nofluke.studies.last_digit.task import LastDigit
from nofluke.studies.positional.task import PublishedTeacher, Teacher
from nofluke.studies.roots.companion_matrix import CompanionMatrix
from nofluke.studies.roots.task import Roots
from nofluke.studies.waves.task import Waves
from nofluke.training.learner import Learner

TASKS: dict[str, type[Task]] = {
    "teacher": Teacher,
    "teacher_published": PublishedTeacher,
    "last_digit": LastDigit,
    "waves": Waves,
    "roots": Roots,
    "table": TableTask,
    "arrays": ArraysTask,
    "series": SeriesTask,
}
# These stand for a task that is named by its import path, or for having none.
_USER_TASKS: dict[str, type[Task]] = {"function": FunctionTask, "finite_function": FiniteTask, NO_DATA: NoData}


# A network is imported only when it is asked for, since PyTorch takes a second to load.
def _transformer() -> type[Learner]:
    from nofluke.models.transformer import Transformer

    return Transformer


def _mlp() -> type[Learner]:
    from nofluke.models.mlp import MLP

    return MLP


def _table_mlp() -> type[Learner]:
    from nofluke.models.table_mlp import TableMLP

    return TableMLP


def _sigmoid_layer() -> type[Learner]:
    from nofluke.studies.last_digit.sigmoid_layer import SigmoidLayer

    return SigmoidLayer


def _attention_forecaster() -> type[Learner]:
    from nofluke.studies.waves.forecaster import AttentionForecaster

    return AttentionForecaster


def _seq2seq_lstm() -> type[Learner]:
    from nofluke.studies.roots.seq2seq_lstm import Seq2SeqLSTM

    return Seq2SeqLSTM


def _user_network() -> type[Learner]:
    from nofluke.models.user_network import UserNetwork

    return UserNetwork


MODELS: dict[str, Callable[[], type[Learner]]] = {
    "transformer": _transformer,
    "mlp": _mlp,
    "table_mlp": _table_mlp,
    "linear": lambda: LinearModel,
    "trees": lambda: Trees,
    "gaussian_process": lambda: GaussianProcess,
    "sigmoid_layer": _sigmoid_layer,
    "attention_forecaster": _attention_forecaster,
    "seq2seq_lstm": _seq2seq_lstm,
    "companion_matrix": lambda: CompanionMatrix,
}
# These stand for a model that is named by its import path.
_USER_MODELS: dict[str, Callable[[], type[Learner]]] = {
    "user_network": _user_network,
    "user_estimator": lambda: UserEstimator,
    "user_function": lambda: UserFunction,
    "run": lambda: RunFunction,
    "command": lambda: Command,
}


def task_class(name: str) -> type[Task]:
    return (TASKS | _USER_TASKS)[name]


def build_task(config: DataConfig) -> Task:
    return task_class(config.task).model_validate(config.options)


def build_scorer(config: DataConfig, metrics: dict[str, Any]) -> Scorer:
    """Training reaches the metrics through here, so that only a variant with curves depends on their code."""
    return Scorer(build_task(config), metrics)


def race_rounds(spec: TrainSpec, run: Run) -> Iterator[dict[int, range]]:
    """Return the rounds of a race. Training reaches them through here, so that no other variant depends on them."""
    return racing.rounds(spec, run)


def build_learner(name: str, options: dict[str, object]) -> Learner:
    return (MODELS | _USER_MODELS)[name]().model_validate(options)
