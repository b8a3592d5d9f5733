"""`track@<study>`: bring MLflow into line with the files."""

from nofluke.pipeline.storage.files import publish
from nofluke.pipeline.storage.results import read_results
from nofluke.plan.specs import TrackSpec
from nofluke.tracking.store import STORE, connect
from nofluke.tracking.sync import sync


def run(spec: TrackSpec) -> None:
    with connect() as client:
        sync(client, read_results(spec.name))
    # The stage's output lies in the store's folder, so that deleting the store makes DVC sync again.
    publish(STORE / "synced" / spec.name, spec.evaluation)
