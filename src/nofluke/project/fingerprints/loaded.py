"""The libraries that a process really loaded, which a scan of the user's imports cannot know.

They differ from machine to machine, so they are noted beside the results and not in them.
"""

import sys
from collections.abc import Iterable
from functools import cache

from nofluke.config.folders import SCRATCH
from nofluke.engine.plan.code import NO_CODE, Code, installed_version
from nofluke.project.fingerprints.libraries import INERT_LIBRARIES, distributions_of, with_requirements
from nofluke.project.storage.files import publish

_FOLDER = SCRATCH / "loaded"
_distributions_of = cache(distributions_of)


def loaded_modules() -> frozenset[str]:
    """The top-level modules in this process."""
    return frozenset(name for name in sys.modules.copy() if "." not in name)


def loaded_libraries(code: Code, inherited: frozenset[str]) -> set[str]:
    """The distributions in this process. Of those that it inherited, only the ones that the code requires count."""
    required, libraries = with_requirements(code.versions), set[str]()
    for module in loaded_modules() - INERT_LIBRARIES:
        providers = set(_distributions_of(module))
        libraries |= providers & required if module in inherited else providers
    return libraries


def as_installed(libraries: Iterable[str]) -> Code:
    return Code(package={}, project={}, versions={name: installed_version(name) for name in sorted(libraries)})


def record_loaded(fingerprint: str, libraries: Iterable[str]) -> None:
    """Note the versions with which the spec that has this fingerprint was run."""
    publish(_FOLDER / fingerprint, as_installed(libraries).model_dump_json())


def recorded_loaded(fingerprint: str) -> Code:
    """Nothing is known of a spec that was run in another folder."""
    path = _FOLDER / fingerprint
    return Code.model_validate_json(path.read_bytes()) if path.is_file() else NO_CODE
