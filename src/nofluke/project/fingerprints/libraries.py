"""Which installed distributions stand behind a module, and which others they require."""

import json
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from nofluke.engine.plan.code import installed_version
from nofluke.environment import CACHE
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.user_cache import keep

# These check, schedule, store or display, and so cannot change a number.
INERT_LIBRARIES = {"distributed", "filelock", "loky", "platformdirs", "psutil", "pyarrow", "pydantic"}
INERT_LIBRARIES |= {"pydantic_core", "rich", "ruamel", "safetensors", "setuptools", "threadpoolctl", "tqdm"}


def versions_of(top_level: str) -> dict[str, str]:
    """The distributions that provide a top-level module, with their versions."""
    return {name: installed_version(name) for name in distributions_of(top_level)}


def distributions_of(top_level: str) -> list[str]:
    if top_level in sys.stdlib_module_names or top_level == "nofluke":
        return []
    known = _providers(_installed()).get(top_level)
    return list(map(_canonical, known or [top_level] * (installed_version(top_level) != "absent")))


def with_requirements(distributions: Iterable[str]) -> set[str]:
    """These distributions and all that they require, extras aside."""
    found, waiting = set(), list(distributions)
    while waiting:
        if (name := _canonical(waiting.pop())) not in found:
            found.add(name)
            waiting += _requirements(name)
    return found


@cache
def _requirements(distribution: str) -> list[str]:
    try:
        listed = metadata.requires(distribution) or []
    except metadata.PackageNotFoundError:
        return []
    return [re.split(r"[^\w.-]", line)[0] for line in listed if "extra ==" not in line]


def _canonical(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def _installed() -> str:
    """A hash of which distributions are on Python's path."""
    return _hash_of_listings(
        *((folder, Path(folder).stat().st_mtime_ns) for folder in sys.path if Path(folder).is_dir())
    )


@cache
def _hash_of_listings(*folders: tuple[str, int]) -> str:
    records = (str(record) for folder, _ in folders for record in Path(folder).glob("*.*-info"))
    return short_hash(repr(sorted(records)).encode())


@cache
def _providers(installed: str) -> Mapping[str, list[str]]:
    """Each top-level module's distributions. They take a second to find, so they are kept in the user's cache."""
    entry = CACHE / "distributions" / installed
    with suppress(OSError, ValueError):
        return json.loads(entry.read_bytes())
    providers = metadata.packages_distributions()
    keep(entry, providers)
    return providers
