"""Maps one function over the rows of several replicates, for code that holds them all in stacked tensors."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile, Disagreement
from nofluke.compiler.machine import Operands, Stretch
from nofluke.compiler.options import Options
from nofluke.compiler.record.forms import form_of_call
from nofluke.compiler.replicates.machines import Machines
from nofluke.compiler.stepping.audit import agrees
from nofluke.compiler.stepping.binding import Binding
from nofluke.compiler.stepping.lookup import Lookup
from nofluke.compiler.stepping.policy import Policy


class Mapped:
    """Each replicate has a function of tensors that gives a list of tensors, and changes nothing.

    Between calls, only the values within the tensors that they reach may change.
    """

    def __init__(self, functions: Sequence[Callable[..., list[Tensor]]], row: Sequence[Tensor]) -> None:
        self._machines = Machines(len(functions), "cpu", on_alone=lambda: None)
        self._bindings = [self._bound(function, row) for function in functions]
        self._program, self._inputs = self._bindings[0].program, self._bindings[0].recording.inputs
        if any(binding.program is not self._program for binding in self._bindings):
            raise CannotCompile("its replicates predict in different ways")

    def __call__(self, *rows: Tensor) -> list[Tensor] | None:
        """From and to [replicates, rows, ...]. None if a guard fails."""
        streams = [rows[index].contiguous() for _, index in self._inputs]
        operands = [Operands(own.state, [stream[n] for stream in streams]) for n, own in enumerate(self._bindings)]
        ran = self._machines.run((self._program,), [Stretch(0, rows[0].shape[1])], operands)
        outputs: list[Any] = [outcome.outputs for outcome in ran]
        if any(own is None for own in outputs):
            return None
        return [torch.from_numpy(np.stack(logs)) for logs in zip(*outputs, strict=True)]

    def _bound(self, function: Callable[..., Any], row: Sequence[Tensor]) -> Binding:
        options, machines, leaves = Options(evaluates=True, instead=function), self._machines, list[Any]()
        lookup = Lookup(function, options, Policy(steps=sys.maxsize), machines, claim=lambda changed: None)
        form = form_of_call(row, {}, leaves, [])
        binding = next(lookup.candidates(lookup.scene([]), form, leaves))
        is_ready, program = binding.prepare(leaves), binding.program
        if machines.needs_audit(program, 0, is_last=True):
            call, run = lookup.call(binding.scene, form, leaves), partial(machines.run_one, program)
            if not is_ready or not agrees(call, binding.recording, binding.state, run):
                raise CannotCompile(Disagreement.reason)
            machines.passed_audit(program, 0)
        return binding
