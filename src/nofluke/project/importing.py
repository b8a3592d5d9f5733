"""Make the import of a user's file give the same module, whenever and in whichever process it happens."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from nofluke.config.imports import is_users
from nofluke.data.seeds import preserving_generators, seed_libraries
from nofluke.engine.plan.code import Code
from nofluke.errors import UserError


def discard_bytecode(code: Code) -> None:
    """Remove the user's `.pyc` files, which Python trusts after an edit of the same size in the same second."""
    for source in (Path(name) for name in code.project if name.endswith(".py")):
        folders = [source.parent / "__pycache__"]
        if sys.pycache_prefix:
            folders.append(Path(sys.pycache_prefix, *source.absolute().parent.parts[1:]))
        for compiled in (file for folder in folders for file in folder.glob(f"{escape(source.stem)}.*.pyc")):
            with suppress(OSError):
                compiled.unlink()


@contextmanager
def repeatable_imports(late: bool = False) -> Iterator[None]:
    """Run each of the user's modules with seeded generators, and put the generators back afterwards.

    With `late`, replicates are under way, and only the first in each process would see what an import does.
    """
    finders, finder = list(sys.meta_path), _Finder(late)
    outer = [found for found in finders if isinstance(found, _Finder)]
    sys.meta_path.insert(finders.index(outer[0] if outer else PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Finder:
    is_importing = False  # a module that another imports goes on with that one's generators

    def __init__(self, late: bool) -> None:
        self.late = late

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = None if _Finder.is_importing else PathFinder.find_spec(name, path, target)
        if not spec or not is_users(spec.origin or ""):
            return None
        spec.loader = _Loader(name, str(spec.origin), self.late)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, late: bool) -> None:
        super().__init__(name, path)
        self._late = late

    def exec_module(self, module: ModuleType) -> None:
        torch = sys.modules.get("torch")
        dtype = torch and torch.get_default_dtype()
        _Finder.is_importing = True
        try:
            with preserving_generators():
                seed_libraries(0)
                super().exec_module(module)
        finally:
            _Finder.is_importing = False
        if self._late and torch and torch.get_default_dtype() != dtype:
            raise UserError(
                f"{Path(self.path).name} sets PyTorch's default dtype, and is imported inside a function, "
                "so only some replicates would see that. Import it at the top of the file."
            )
