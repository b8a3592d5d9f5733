"""`track@<study>`: bring MLflow into line with the files."""

from nofluke.config.evaluation import TrackUnit
from nofluke.scoring.result_files import read_results
from nofluke.storage.files import publish
from nofluke.tracking.store import STORE, connect
from nofluke.tracking.sync import sync


def run(unit: TrackUnit) -> None:
    with connect() as client:
        sync(client, read_results(unit.name))
    # The stage's output lies in the store's folder, so that deleting the store makes DVC sync again.
    publish(STORE / "synced" / unit.name, unit.evaluation)
