"""A `command`: a script in any language, whose last line of output is its scores as JSON."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from nofluke.config.imports import named_files
from nofluke.config.objects import Source, unwrapped
from nofluke.config.training import Training
from nofluke.errors import UserError, unknown
from nofluke.models.fixed_seeds.source_lines import Seeding, lines_of_files, seeding_in
from nofluke.models.programs.program import Program, ProgramJob, Reported, scores_in
from nofluke.training.learner import plain_loop

_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|\{([A-Za-z_]\w*)\}")  # `{{name}}` stands for the text `{name}`
_LINES_SHOWN = 20
_LONGEST_OUTPUT = 2**26  # bytes that are read from its end, which hold the scores of some millions of rows


class Command(Program):
    command: list[str]

    def option_names(self) -> list[str]:
        names = [name for name in self._placeholders() if name != "seed"]
        for name in self.arguments:
            if name not in names:
                raise UserError(
                    f"{unknown('option', name, names)}. An option is passed where the command has {{{name}}}"
                )
        return names

    def check(self, training: Training, classes: bool) -> None:
        if "seed" not in self._placeholders():
            raise UserError('the command needs each replicate\'s seed: add it to the arguments, as in --seed, "{seed}"')
        for name in self.option_names():
            if name not in self.arguments:
                raise UserError(
                    f"the command has {{{name}}}, so give `{name}` under `options`. For text, write {{{{{name}}}}}"
                )

    def imports(self, training: Training) -> list[Source]:
        return [
            module
            for flag, module in pairwise(self.command[:3])
            if flag == "-m"
            for module in (module, f"{module}.__main__")
        ]

    def files(self) -> list[str]:
        """List the files that its arguments name, also after `=`, apart from an interpreter outside the project."""
        program, *arguments = self._arguments(seed=0)
        own_program = [] if Path(program).is_absolute() else [program]
        return named_files([own_program, arguments, [argument.partition("=")[2] for argument in arguments]])

    def seeding(self, files: list[str]) -> Seeding:
        return seeding_in(lines_of_files({*files, *self.files()}), own_seed=r"\bseed\b|arg|\$")

    def is_watched(self) -> bool:
        return Path(self.command[0]).name.startswith("python")

    def run(self, job: ProgramJob) -> tuple[list[Reported], str]:
        job.on_alone()
        return [self._replicate(job, seed) for seed in job.seeds], plain_loop("it is a command")

    def _replicate(self, job: ProgramJob, seed: int) -> Reported:
        arguments = self._arguments(seed)
        shown = f"`{shlex.join(arguments)}`"
        # The fingerprint has the versions of this Python's libraries, whichever other is on the PATH.
        program = sys.executable if arguments[0] in ("python", "python3") else arguments[0]
        environment = {"PYTHONHASHSEED": "0", **os.environ, "OMP_NUM_THREADS": "1", **job.environment()}
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                status = subprocess.call(
                    [program, *arguments[1:]], stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment
                )
            except OSError as error:
                raise UserError(f"{shown} could not be started: {error.strerror}") from None
            printed, complaints = _last_lines(output), _last_lines(errors)
        ending = "".join(f"\n  {line[-500:]}" for line in [*printed, *complaints]) or " (it printed nothing)"
        if status:
            raise UserError(f"{shown} failed with the status {status}. Its output ended with:{ending}")
        try:
            scores = json.loads(printed[-1])
        except IndexError, ValueError:
            raise UserError(
                f'the last line that {shown} prints should be JSON, as in {{"loss": 0.3}}. It ended with:{ending}'
            ) from None
        return Reported(scores_in(scores, shown))

    def _placeholders(self) -> list[str]:
        found = (match[2] for argument in self.command for match in _PLACEHOLDER.finditer(argument))
        return list(dict.fromkeys(filter(None, found)))

    def _arguments(self, seed: int) -> list[str]:
        """Fill in the placeholders. A list that is a whole argument becomes one argument for each value."""
        values, arguments = unwrapped(self.arguments) | {"seed": seed}, list[str]()
        for argument in self.command:
            whole = _PLACEHOLDER.fullmatch(argument)
            if whole and isinstance(values.get(whole[2]), list | tuple):
                arguments += map(_as_text, values[whole[2]])
            else:
                arguments.append(_PLACEHOLDER.sub(lambda match: match[1] or _as_text(values[match[2]]), argument))
        return arguments


def _as_text(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    try:
        return json.dumps(value)
    except TypeError:
        raise UserError(f"a {type(value).__name__} cannot be passed to a command as an argument") from None


def _last_lines(stream: IO[bytes]) -> list[str]:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LONGEST_OUTPUT))
    lines = stream.read().decode(errors="replace").splitlines()
    return [line for line in lines if line.strip()][-_LINES_SHOWN:]
