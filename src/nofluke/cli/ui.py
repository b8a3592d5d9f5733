"""`nofluke ui`."""

from contextlib import suppress

from nofluke.config.params import read_params
from nofluke.console import say
from nofluke.pipeline.storage.files import REPORTS, RESULTS
from nofluke.pipeline.storage.results import read_results
from nofluke.tracking.server import runs_link, serve
from nofluke.tracking.store import connect, tracking_uri, without_password
from nofluke.tracking.sync import sync


def show_ui(port: int) -> None:
    with connect() as client:
        experiments = {
            name: sync(client, read_results(name))
            for name in read_params().studies
            if (REPORTS / name).is_dir() and (RESULTS / name / "plots").is_dir()
        }
    if tracking_uri().startswith("http"):
        _list(without_password(tracking_uri()).rstrip("/"), experiments)
        return
    with serve(port) as (address, server):
        _list(address, experiments)
        say("Tick some runs and press Compare. Ctrl-C stops the server.")
        with suppress(KeyboardInterrupt):
            server.communicate()


def _list(address: str, experiments: dict[str, str]) -> None:
    say(f"MLflow is at {address}", "bold")
    for name, experiment in experiments.items():
        say(f"  {name}: {runs_link(address, experiment)}")
    if not experiments:
        say("No study has been run in this folder yet: start with `nofluke run`.")
