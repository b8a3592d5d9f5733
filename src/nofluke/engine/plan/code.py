"""The code that a piece of work depends on."""

import sys
from collections import ChainMap
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from nofluke.config.objects import Source
from nofluke.config.settings import Settings
from nofluke.environment import configure_keras

_SLOW_IMPORTS = {
    "torch": "nofluke.models.user_network",
    "keras": "keras",
    "pandas": "pandas",
    "scikit-learn": "sklearn.linear_model",
    "skops": "nofluke.training.estimators.storage",
}


class Code(Settings):
    package: dict[str, str]  # nofluke's files and their syntax hashes
    project: dict[str, str]  # the user's files and their content hashes; a folder's name ends in a slash
    versions: dict[str, str]
    imports: list[str] = []  # the import paths that the settings give

    @classmethod
    def of_all(cls, codes: Sequence[Code]) -> Code:
        def merged(part: str) -> dict[str, str]:
            return dict(sorted(ChainMap(*(getattr(code, part) for code in codes)).items()))

        imports = sorted({path for code in codes for path in code.imports})
        return cls(package=merged("package"), project=merged("project"), versions=merged("versions"), imports=imports)

    def import_torch(self) -> None:
        """Import PyTorch if the code uses it at all, or a function that imports it late would find it unseeded."""
        if "torch" in self.versions:
            import_module("torch")

    def import_libraries(self) -> None:
        """Import the slow libraries before a fork, so that each new process need not."""
        if "keras" not in sys.modules:
            configure_keras()
        for library, module in _SLOW_IMPORTS.items():
            # Keras loads JAX if it can, and no process could then be forked from this one.
            if library in self.versions and not (library == "keras" and find_spec("jax")):
                import_module(module)


NO_CODE = Code.model_construct(package={}, project={}, versions={})


class Fingerprinter(Protocol):
    def fingerprint(self, import_paths: Iterable[Source], files: Iterable[str | Path] = ()) -> Code:
        """The code behind these import paths or modules, and these files."""


class Untracked:
    """Fingerprints for a study that stores nothing, and so has nothing that could go stale."""

    def __init__(self, with_torch: bool = True) -> None:
        self._versions = {name: installed_version(name) for name in ["numpy", *["torch"] * with_torch]}

    def fingerprint(self, import_paths: Iterable[Source], files: Iterable[str | Path] = ()) -> Code:
        return Code(package={}, project={}, versions=self._versions)


def installed_version(distribution: str) -> str:
    """Look up a library's version, without a build suffix such as `+cpu`.

    It is looked up again only if something has been installed.
    """
    libraries = [folder for folder in sys.path if folder.endswith("-packages") and Path(folder).is_dir()]
    return _version(distribution, *sys.path, *(Path(folder).stat().st_mtime_ns for folder in libraries))


@cache
def _version(distribution: str, *_installed: object) -> str:
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "absent"
