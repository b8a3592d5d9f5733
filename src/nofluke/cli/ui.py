"""`nofluke ui`."""

from contextlib import suppress

from nofluke.config.folders import RESULTS
from nofluke.config.params import read_params
from nofluke.console import say
from nofluke.project.stages.track import mirror
from nofluke.tracking.server import runs_link, serve
from nofluke.tracking.store import connect, tracking_uri, without_password


def show_ui(port: int) -> None:
    with connect():  # the server needs a store even before any study has run
        studies = [name for name in read_params().studies if (RESULTS / name / "study.json").is_file()]
    experiments = {name: mirror(name) for name in studies}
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
