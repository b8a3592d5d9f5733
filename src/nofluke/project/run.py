"""`nofluke run`: bring the studies up to date, and show their verdicts."""

from importlib import import_module

from nofluke.config.params import read_params
from nofluke.engine.workers.processes import BackgroundProcess
from nofluke.project.exclusive import exclusive
from nofluke.project.stamps import forget_stamps, is_untouched
from nofluke.project.summary import show_outputs, show_study


def run(study: str | None = None) -> None:
    params = read_params()
    chosen = params.studies_named(study)
    with exclusive(wait=False):
        if is_untouched(params, study):
            for name in chosen:
                show_study(name)
                show_outputs(name)
            return
        forget_stamps()
        # It talks to MLflow, which takes a second to load, and does that on another core while we plan.
        with BackgroundProcess(_load_mlflow) as tracker:
            from nofluke.project.execution import execute

            execute(params, study, tracker)


def _load_mlflow() -> None:
    import_module("nofluke.project.stages.track")
    import_module("mlflow.store.tracking.sqlalchemy_store")
