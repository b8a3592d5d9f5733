"""The commands in dvc.yaml: plan, data, train, evaluate, report and track."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nofluke.plan.specs import StageSpec


def run_stage(spec: "StageSpec") -> None:
    """Each stage is imported when it runs, so that none pays for another's libraries."""
    import_module(f"{__name__}.{spec.stage}").run(spec)
