"""Import paths: `models/gru.py:GRU` for a file of the project, `sklearn.svm:SVR` for an installed module."""

import inspect
import os
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from nofluke.compiler.state.installed import is_installed
from nofluke.config.objects import PythonObject, Source
from nofluke.environment import configure_keras
from nofluke.errors import TrainApart, UserError, unknown

PACKAGE = Path(__file__).parents[1]


def is_code(source: object) -> bool:
    """Whether a setting gives an object or its import path, rather than a built-in name or nothing."""
    return isinstance(source, PythonObject) or (isinstance(source, str) and ":" in source)


def module_name(import_path: str) -> str:
    source = import_path.rpartition(":")[0] or import_path
    if not source.endswith(".py"):
        return source
    file = Path(os.path.abspath(source))  # noqa: PTH100
    return ".".join(file.relative_to(import_root(file)).with_suffix("").parts)


def import_root(file: Path) -> Path:
    """The folder that a file is imported from: the project's, or for a file outside it, the one above its package."""
    if file.is_relative_to(Path.cwd()):
        return Path.cwd()
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def load(source: Source) -> Any:
    """Return the object that a setting gives. An import path is imported only now, by the process that uses it."""
    return source.value if isinstance(source, PythonObject) else _imported(source)


def _imported(import_path: str) -> Any:
    """Import the object at a path. The project's files are found from the working directory."""
    source, _, name = import_path.rpartition(":")
    if not source or not name:
        raise UserError(f"{import_path!r} is not an import path such as file.py:name or package.module:name")
    file = _users_file(source) if source.endswith(".py") else None
    # The file's own folder too, so that it finds its neighbours as it would when run as a script.
    for folder in [*([file.parent, import_root(file)] if file else []), Path.cwd()]:
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    if "keras" not in sys.modules:
        configure_keras()
    with user_code(f"importing {source}"):
        module = import_module(module_name(import_path))
    if file and Path(module.__file__ or "").resolve() != file.resolve():
        raise UserError(f"{source} has the name of another Python module, {module.__name__}: rename the file")
    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"name in {source}", name, defined)
    return getattr(module, name)


def _users_file(source: str) -> Path:
    if not Path(source).is_file():
        raise UserError(f"there is no file {source} in {Path.cwd()}")
    return Path(os.path.abspath(source))  # noqa: PTH100


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """List a function's parameters. Annotations stay text, since they may name what only a type checker imports."""
    try:
        return list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())
    except ValueError:  # it is compiled, as a traced module's `forward` is
        return [inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)]


def accepted(function: Callable[..., Any], positional: int = 0, /, **offered: Any) -> dict[str, Any]:
    """Those of the offered arguments that a user's function asks for by name, after its first arguments."""
    names = [parameter.name for parameter in parameters_of(function)[positional:]]
    return {name: value for name, value in offered.items() if name in names}


def bound_arguments(function: Callable[..., Any]) -> dict[str, Any]:
    return function.keywords if isinstance(function, partial) else {}


def option_names(function: Callable[..., Any], given: Iterable[str], positional: int = 0) -> list[str]:
    """The options that a function takes after its first arguments. Refuses any other among `given`."""
    parameters = parameters_of(function)[positional:]
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        for name in given:
            if name not in names:
                raise unknown("option", name, names)
    return names


def named_files(options: Any) -> list[str]:
    """The files that a user's options name, at any depth, which that code presumably reads."""
    if isinstance(options, dict | list):
        return [
            file
            for value in (options.values() if isinstance(options, dict) else options)
            for file in named_files(value)
        ]
    return [options] if isinstance(options, str) and Path(options).is_file() else []


def user_modules() -> dict[str, Path]:
    """The user's files that this process has imported, apart from its main script."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
    found = {name: Path(file) for name, file in files.items() if isinstance(file, str) and is_users(file)}
    return {name: file for name, file in found.items() if name not in ("__main__", "__mp_main__")}


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    """Report an exception by the lines of the user's own files that it passed through."""
    try:
        yield
    except UserError, TrainApart, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        passed = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in passed if is_users(frame.filename) or _is_typed_in(frame.filename)] or passed[-1:]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        raise UserError(f"{doing} failed:\n{''.join(lines).rstrip()}") from error


def load_copy(source: Source) -> Any:
    """Copy a setting's object for one replicate, since an instance may keep a state that no other must see."""
    found = load(source)
    with user_code(f"copying {source} for a replicate"):
        return deepcopy(found)


def _is_typed_in(filename: str) -> bool:
    return filename.startswith(("<stdin", "<python-input", "<ipython-input"))


def is_users(filename: str) -> bool:
    """Whether a source file is the user's, wherever it lies: neither installed nor part of Python or nofluke."""
    return filename.endswith(".py") and not is_installed(filename)
