"""Chooses the machine for a group's programs, and keeps it."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch

from nofluke.compiler.errors import CannotCompile, Interruption
from nofluke.compiler.machine import Machine, Operands, Outcome, Stretch
from nofluke.compiler.native.jit import host
from nofluke.compiler.native.machine import NativeMachine, lanes_for
from nofluke.compiler.program import Program, program_of
from nofluke.compiler.record.verdicts import Recording
from nofluke.compiler.replay import ReplayMachine

_native = lru_cache(maxsize=16)(NativeMachine)
_GROUP = 16  # replicates


class Machines:
    def __init__(self, replicates: int, device: str, on_alone: Callable[[], None]) -> None:
        self._replicates, self._device, self._on_alone = replicates, device, on_alone
        self._programs: dict[Recording, Program | CannotCompile] = {}
        self._machines: dict[tuple[Program, ...], Machine] = {}
        self._has_company = False
        self.audited: dict[Program, int] = {}  # the latest step of each that PyTorch has retaken

    def program(self, recording: Recording) -> Program:
        if self._device == "cpu" and not host().fuses_multiply_add:
            raise CannotCompile("this processor has no FMA instructions")
        if recording not in self._programs:
            try:
                self._programs[recording] = program_of(recording.trace)
            except CannotCompile as refusal:
                self._programs[recording] = refusal
        program = self._programs[recording]
        if isinstance(program, CannotCompile):
            raise CannotCompile(str(program))
        self._has_company |= self.gains_from_company(program)
        if not self._has_company:
            try:
                self._on_alone()
            except Exception as error:
                raise Interruption from error
        return program

    def needs_audit(self, program: Program, step: int, is_last: bool) -> bool:
        """The first replicate to get that far stands for its group.

        One that trains alone stands for those after it in this process: for all of them in the middle of a training,
        and for as many as would make a group at its first and last step.
        """
        if self._replicates == 1 and program in self.audited and not is_last:
            return step > program.passed_at
        if self._replicates == 1 and program.vouched_for.get(step):
            program.vouched_for[step] -= 1
            self.audited[program] = step
        return step > self.audited.get(program, -1)

    def passed_audit(self, program: Program, step: int) -> None:
        self.audited[program], program.passed_at = step, max(step, program.passed_at)
        program.vouched_for[step] = _GROUP - 1

    def gains_from_company(self, program: Program) -> bool:
        return program.suits_lanes or self._device != "cpu"

    def run(
        self, programs: tuple[Program, ...], stretches: Sequence[Stretch], replicates: Sequence[Operands]
    ) -> list[Outcome]:
        if self._device == "cpu":
            return _native(programs, lanes_for(programs[0], self._replicates)).run(stretches, replicates)
        try:
            if programs not in self._machines:
                self._machines[programs] = ReplayMachine(programs, self._replicates, self._device)
            return self._machines[programs].run(stretches, replicates)
        except torch.OutOfMemoryError:
            if self._replicates == 1:
                raise
        self._machines.clear()
        self._replicates //= 2
        return self.run(programs, stretches, replicates)

    def run_one(self, program: Program, operands: Operands) -> Outcome:
        return self.run((program,), [Stretch(0, 1)], [operands])[0]
