"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import errno
import io
import sys

import click

from nofluke.cli import pipeline, results, starting
from nofluke.environment import collect_garbage_rarely, keep_freed_memory
from nofluke.errors import UserError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="nofluke")
def nofluke() -> None:
    """Find out whether one small model really beats another, and whether either beats guessing."""


for command in (*starting.COMMANDS, *pipeline.COMMANDS, *results.COMMANDS):
    nofluke.add_command(command)


def main() -> None:
    collect_garbage_rarely()
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe's encoding may lack a letter of the user's text
    try:
        nofluke(prog_name="nofluke")
    except UserError as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Nothing half-written was kept.")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        _fail(f"there is no room left on the disk. Nothing half-written was kept. ({error})" if full else str(error))


def _fail(message: str) -> None:
    click.echo(f"Error: {message}", err=True)
    sys.exit(2)
