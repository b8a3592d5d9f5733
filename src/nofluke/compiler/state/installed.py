"""Tells installed files from the user's own."""

import os
import re
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

_NOFLUKE = Path(__file__).parents[2]
INSTALLED = (_NOFLUKE, *(Path(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib", "scripts")))
_INSTALLED_PREFIXES = tuple(f"{each}{os.sep}" for each in INSTALLED)


def is_installed(filename: str) -> bool:
    """Whether a file is part of Python, of nofluke or of an installed package, wherever it lies."""
    if filename.startswith(_INSTALLED_PREFIXES) or "site-packages" in filename or "dist-packages" in filename:
        return True
    return filename.startswith(_installed_on(os.getcwd(), *sys.path))  # noqa: PTH109


@lru_cache(maxsize=4)
def _installed_on(project: str, *folders: str) -> tuple[str, ...]:
    """The packages that pip has put in other folders than its own, as with `--target`."""
    roots = (Path(folder).absolute() for folder in folders)
    others = [root for root in roots if root not in INSTALLED and not root.is_relative_to(project)]
    records = ((root, record) for root in others for record in root.glob("*.dist-info/RECORD"))
    lines = ((root, line) for root, record in records for line in record.read_text("utf-8").splitlines())
    names = {(root, re.split("[/,]", line)[0]) for root, line in lines}
    return tuple(f"{root / name}{'' if name.endswith('.py') else os.sep}" for root, name in names if name.strip("."))
