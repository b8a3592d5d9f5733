"""Find the lines of a user's code that seed a random generator, in any library or language."""

import dis
import inspect
import linecache
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from nofluke.config.imports import is_users
from nofluke.errors import UserError

_SEEDING = re.compile(
    r"""\b(?P<name>(?i:\w*seed\w*|random_state)|default_rng|RandomState|Random|PRNGKey|random\.key|PCG64|MT19937)
    ["']?\]?\s*(?P<how>\(|=(?!=)|(?<=["']):|<-)\s*(?P<value>[^,)\s][^,)]*)""",
    re.VERBOSE,
)
_NO_CALL = re.compile(r"^\s*def \w+\(.*?\):|^\s*(def |class |@).*|.*add_argument.*|#.*")
_MODEL_ARGUMENT = re.compile(r"\b[A-Z]\w*\(.*(seed|random_state)\w*=|^\s*\w*(seed|random_state)=")
USE_OWN_SEED = "Use the seed that it is given."
_MOST_NAMED = 4
_LONGEST_SCRIPT = 2**20  # bytes. Anything longer is data


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def __str__(self) -> str:
        file = os.path.relpath(self.file) if Path(self.file).is_relative_to(Path.cwd()) else self.file
        return f"{file}, line {self.number}: {self.text.strip()[:200]}"

    @property
    def seeds_a_model(self) -> bool:
        """Whether it seeds a model, as `RandomForestClassifier(random_state=1)` does, and not just the data."""
        return bool(_MODEL_ARGUMENT.search(self.text))


class Seeding(NamedTuple):
    fixed: list[Line]  # that seed with something other than the replicate's seed
    hands_over: bool  # whether another line gives that seed to a model or to a generator of its own

    @property
    def suspects(self) -> list[Line]:
        """The lines whose fixed seeds may make all replicates alike.

        If the replicate's seed is handed over, the fixed ones serve another end, such as picking the data.
        """
        return [] if self.hands_over else self.fixed


def seeding_in(lines: Iterable[Line], own_seed: str | None = None) -> Seeding:
    """Find the seeding calls in some lines. `own_seed` is a pattern that finds the replicate's seed."""
    fixed, hands_over = list[Line](), False
    for line in sorted(set(lines)):
        for match in _SEEDING.finditer(_NO_CALL.sub("", line.text)):
            if own_seed and re.search(own_seed, match["value"]):
                hands_over |= _hands_over(match)
            elif match["value"].strip() != "None" and line not in fixed:
                fixed.append(line)
    return Seeding(fixed, hands_over)


def _hands_over(match: re.Match[str]) -> bool:
    """Whether a line passes the replicate's seed on.

    A later line may undo the seeding of a global generator, and `seed = ...` only names the seed.
    """
    if match["how"] == "(":
        return "seed" not in match["name"].lower()
    return bool(re.search(r"[(,{]", match.string[: match.start()]) or match.string[match.end() :].startswith(","))


def copies_error(what: str, lines: list[Line], advice: str) -> UserError:
    named = "".join(f"\n  {line}" for line in lines[:_MOST_NAMED])
    where = f" Its seed is fixed at:{named}\n" if lines else " "
    return UserError(
        f"{what}, so a verdict would rest on the luck of one seed.{where}{advice} "
        "If its replicates are meant to be alike, give the variant `same_start: true`."
    )


def lines_of_files(files: Iterable[str]) -> Iterator[Line]:
    for file in files:
        if Path(file).is_file() and Path(file).stat().st_size < _LONGEST_SCRIPT:
            lines = Path(file).read_text("utf-8", "replace").splitlines()
            yield from (Line(file, number, text) for number, text in enumerate(lines, 1))


def lines_of(objects: list[Any]) -> Iterator[Line]:
    """Yield the lines of the user's functions, and of their files' top level if they use a generator from there."""
    functions = list(filter(_is_users_function, objects))
    if any(type(value).__name__ in ("Generator", "RandomState", "Random") for value in objects):
        files = {function.__code__.co_filename for function in functions}
        yield from (line for line in lines_of_files(files) if not line.text[:1].isspace())
    for function in functions:
        for code in _with_nested(function.__code__):
            for number in {number for _, _, number in code.co_lines() if number}:
                text = linecache.getline(code.co_filename, number) or _outline(code, number)
                yield Line(code.co_filename, number, text)


def _outline(code: CodeType, number: int) -> str:
    """The seeding calls of a line that was typed in, of which Python keeps no text."""
    steps = [step for step in dis.get_instructions(code) if step.positions and step.positions.lineno == number]
    value = "seed" if any("seed" in _variables_read(step) for step in steps) else "..."
    calls = [f"{step.argval}({value})" for step in steps if step.opname in ("LOAD_ATTR", "LOAD_GLOBAL")]
    constants = [code.co_consts[step.arg or 0] for step in steps if step.opcode in dis.hasconst]
    calls += [f"Call({name}={value})" for names in constants if isinstance(names, tuple) for name in names]
    return " ".join(filter(_SEEDING.search, calls))


def _variables_read(step: dis.Instruction) -> tuple[str, ...]:
    """Name the variables that an instruction reads.

    One instruction may load two variables, or store one and load another.
    """
    if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
        return ()
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return names[1:] if step.opname.startswith("STORE") else names


def reachable(*roots: Any) -> list[Any]:
    """The roots, and all that the user's functions and classes among them refer to by name, however indirectly."""
    found, ahead = dict[int, Any](), list(roots)
    while ahead:
        if id(value := ahead.pop()) not in found:
            found[id(value)] = value
            ahead += _referred_to(value)
    return list(found.values())


def _referred_to(value: Any) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict | list | tuple) and len(value) < 100:  # options, or a table of models
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, type):
        classes = [base for base in value.__mro__ if any(map(_is_users_function, vars(base).values()))]
        return [member for base in classes for member in vars(base).values()]
    if not inspect.isfunction(value):
        return [value.__func__] if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod) else []
    if not _is_users_function(value):
        return [value.__wrapped__] if hasattr(value, "__wrapped__") else []
    names = {name for code in _with_nested(value.__code__) for name in code.co_names}
    named = [value.__globals__[name] for name in names & value.__globals__.keys()]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # it is empty
            named.append(cell.cell_contents)
    modules = [vars(module) for module in named if inspect.ismodule(module)]
    own_modules = [module for module in modules if is_users(module.get("__file__") or "")]
    return named + [module[name] for module in own_modules for name in names & module.keys()]


def _is_users_function(value: Any) -> bool:
    """Whether it is a function of the user's, from a file of theirs or typed in."""
    return inspect.isfunction(value) and (is_users(value.__code__.co_filename) or value.__module__ == "__main__")


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
