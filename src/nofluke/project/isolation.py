"""Run users' code for a stage."""

from nofluke.engine.workers.local import Outcomes, Report, train_items
from nofluke.engine.workers.work_items import WorkItem
from nofluke.project.observation import observed
from nofluke.project.staleness import require_unchanged


def work(items: list[WorkItem], report: Report = lambda done: None) -> Outcomes:
    """Train for a stage, whose code must be as it was planned and may read only tracked files."""
    spec = items[0].spec
    require_unchanged(spec.code)
    spec.code.import_torch()  # which reads files of its own
    with observed(spec.code, spec.name, f"variants.{spec.name}", made=items[0].ledger.saved_files):
        return train_items(items, report)
