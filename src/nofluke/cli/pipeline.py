"""Commands that work on the project in or above the working directory."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import click

import nofluke
from nofluke.project.location import enter_project


@click.command()
@click.argument("study", required=False)
@click.option("--workers", type=click.IntRange(1), help="Worker processes.  [default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster.")
def run(study: str | None, workers: int | None, scheduler: str | None) -> None:
    """Run what has changed, in one STUDY or in all, and print the verdicts."""
    _enter_with_own_source()
    settings = {"NOFLUKE_WORKERS": workers, "NOFLUKE_SCHEDULER": scheduler}
    os.environ.update({name: str(value) for name, value in settings.items() if value})
    from nofluke.project.run import run

    run(study)


@click.command()
@click.argument("study", required=False)
@click.option("--base", metavar="REV", help="Also compare each changed variant with itself at this git revision.")
@click.option("--require", type=click.Choice(["no_worse", "better"]), help="Of those.  [default: no_worse]")
@click.option("--markdown", type=click.Path(path_type=Path, resolve_path=True), help="Append a summary to this file.")
def check(study: str | None, base: str | None, require: str | None, markdown: Path | None) -> None:
    """Fail if results are stale or a requirement is not met.

    Exits with 1 if a requirement fails, 2 on bad input, 3 if results are stale, and 4 if a
    change is inconclusive.
    """
    if require and base is None:
        raise click.UsageError("--require needs --base")
    _enter_with_own_source()
    from nofluke.project.check import check

    sys.exit(check(study, base, require or "no_worse", markdown))


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, show_default="a free one")
def ui(port: int) -> None:
    """Serve MLflow's UI on this machine, and print the link."""
    enter_project()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    from nofluke.cli.ui import show_ui

    show_ui(port)


@click.command(hidden=True)
@click.argument("kind", type=click.Choice(["setup", "plan", "data", "train", "settle", "evaluate", "report", "track"]))
@click.argument("name", default="")
def stage(kind: str, name: str) -> None:
    """Run one stage, for DVC."""
    _enter_with_own_source()
    from nofluke.project.stage import run_for_dvc

    run_for_dvc(kind, name)


def _enter_with_own_source() -> None:
    """Enter the project, and start again with its own nofluke if it has one.

    A copy of nofluke's own repository, as DVC makes for an experiment, must run that copy's source.
    """
    enter_project()
    source = Path("src").resolve()
    if (source / "nofluke/cli/__init__.py").is_file() and not Path(nofluke.__file__).resolve().is_relative_to(source):
        command = [sys.executable, "-P", "-m", "nofluke", *sys.argv[1:]]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
        if sys.platform == "win32":  # where exec does not wait
            sys.exit(subprocess.call(command))
        os.execv(sys.executable, command)


COMMANDS = (run, check, ui, stage)
