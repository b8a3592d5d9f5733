"""Find the project."""

import os
from pathlib import Path

from nofluke.errors import UserError


def find_project(start: Path) -> Path:
    for folder in (start.resolve(), *start.resolve().parents):
        if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
            return folder
    raise UserError(f"no project in or above {start.resolve()}: make one with `nofluke init` or `nofluke compare`")


def enter_project(start: Path = Path()) -> None:
    os.chdir(find_project(start))
