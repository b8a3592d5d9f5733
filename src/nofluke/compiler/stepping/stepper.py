"""Takes one replicate's calls of one step: compiled where a recording applies, and otherwise as written."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile, Disagreement
from nofluke.compiler.machine import Array, Operands, Outcome, Stretch
from nofluke.compiler.options import Options
from nofluke.compiler.record.call import ARGUMENT, drawn_keys
from nofluke.compiler.record.forms import as_tensor, form_of_call
from nofluke.compiler.replicates.machines import Machines
from nofluke.compiler.replicates.replicate import Replicate
from nofluke.compiler.stepping.audit import agrees
from nofluke.compiler.stepping.binding import Binding
from nofluke.compiler.stepping.columns import Columns
from nofluke.compiler.stepping.lookup import Lookup
from nofluke.compiler.stepping.policy import Policy
from nofluke.compiler.stepping.stacking import joined, stacked, stacked_logs

_ONE_STEP = (Stretch(0, 1),)
_SETTING_UP = 3  # steps in which a model and its optimiser may still be making their state
_FIRST_STRETCH = 512  # steps of a scan in one run. All of a run is lost if one of its steps gives trouble


class Stepper:
    def __init__(self, function: Callable[..., Any], options: Options, replicate: Replicate) -> None:
        self._function, self._options, self._replicate = function, options, replicate
        self._tally, self._policy = replicate.tally(function, options), Policy(options.steps)
        hardware = replicate.hardware
        hardware.machines = hardware.machines or Machines(hardware.replicates, hardware.device, hardware.on_alone)
        self._machines: Machines = hardware.machines
        self._lookup = Lookup(function, options, self._policy, self._machines, replicate.claim)
        self._stays_finite = True  # until PyTorch has confirmed that it does not
        self._stretch, self._growth = _FIRST_STRETCH, 8
        self._trouble_at = -1  # the step at which a run last failed, and which is then taken alone

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        policy, tally = self._policy, self._tally
        is_first = not (tally.plain or tally.compiled or policy.steps)  # and may well set things up
        if not is_first and not policy.rests():
            leaves: list[Any] = []
            objects: list[Any] = []
            form = form_of_call(args, kwargs, leaves, objects, self._lookup.changed_arguments)
            try:
                for binding in self._lookup.candidates(self._lookup.scene(objects), form, leaves):
                    if (logs := self._take_one(binding, form, leaves)) is not None:
                        return binding.results(logs, 0, leaves)
            except CannotCompile as refusal:
                tally.reason = str(refusal)
        if self._options.strict and policy.streak == policy.taken == _SETTING_UP:
            raise CannotCompile(tally.reason)
        policy.taken, policy.streak, tally.plain = policy.taken + 1, policy.streak + 1, tally.plain + 1
        return (self._options.instead or self._function)(*args, **kwargs)

    def scan(self, bound: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        """`bound` is the instance, if the step is a method."""
        columns, policy = Columns.of(bound, arguments), self._policy
        if columns is None:
            return joined([stacked(self.call((*bound, *row), {})) for row in zip(*arguments, strict=False)])
        parts, first, policy.scan_ends = [], policy.taken, policy.taken + columns.steps
        while (done := policy.taken - first) < columns.steps:
            part = self._take_many(columns, done)
            parts.append(part if policy.taken > first + done else stacked(self.call(columns.row(done), {})))
        return joined(parts)

    def _take_one(self, binding: Binding, form: Any, leaves: list[Any]) -> list[Array] | None:
        if not binding.prepare(leaves):
            raise CannotCompile("it is given a tensor that is part of a graph from outside it, or that it also changes")
        program, taken = binding.program, self._policy.taken
        if program not in self._machines.audited or self._policy.audits(taken):
            self._policy.audited = taken
            is_due = self._machines.needs_audit(program, taken, is_last=taken + 1 == self._options.steps)
            if is_due and self._audit(binding, form, leaves, for_everyone=True):
                self._machines.passed_audit(program, taken)
        outcome = self._run(binding, (program,), _ONE_STEP, 1, lambda index: as_tensor(leaves[index]))
        if outcome.overflowed:
            self._audit(binding, form, leaves, for_everyone=False)
            self._stays_finite = False
            return self._take_one(binding, form, leaves)
        return outcome.outputs

    def _audit(self, binding: Binding, form: Any, leaves: list[Any], for_everyone: bool) -> bool:
        """Whether the step could be checked, which it cannot if a guard fails."""
        call = self._lookup.call(binding.scene, form, leaves).refreshed()
        run = partial(self._machines.run_one, binding.program)
        if (verdict := agrees(call, binding.recording, binding.state, run)) is False:
            raise Disagreement(for_everyone)
        return bool(verdict)

    def _take_many(self, columns: Columns, first: int) -> Any:
        """The results of as many steps as can be taken in one run, which may be none."""
        policy = self._policy
        clean_steps = self._trouble_at - policy.taken
        steps = min(columns.steps - first, clean_steps if clean_steps >= 0 else self._stretch, columns.most_at_once)
        if first + steps == columns.steps and policy.audits(policy.taken + steps - 1):
            steps -= 1
        if steps < 2 or policy.streak or policy.audits(policy.taken):
            return None
        cases, bindings, stretches = self._plan(columns, first, first + steps)
        if not bindings or not bindings[0].prepare(columns.tensors):
            return None
        steps, programs = sum([count for _, count in stretches]), tuple([own.program for own in bindings])
        outcome = self._run(bindings[0], programs, stretches, steps, lambda n: columns.stream(n, first, first + steps))
        if outcome.outputs is None:
            self._trouble_at, self._stretch, self._growth = policy.taken + outcome.clean_steps, 2, 2
            return self._take_many(columns, first)
        if clean_steps < 0:
            self._stretch = max(self._stretch, steps * self._growth)
        short = sum([count for program, count in stretches if program])
        for case, served in zip(cases, (steps - short, short), strict=False):
            case.served += served
        results = bindings[0].recording.results
        for step in range(steps) if results.appended else ():
            bindings[0].results(outcome.outputs, step)
        return stacked_logs(results.returned, list(outcome.outputs), steps)

    def _plan(self, columns: Columns, first: int, last: int) -> tuple[list[Any], list[Binding], tuple[Stretch, ...]]:
        """A case and a binding for each size of batch, and their turns, as far as the recordings go."""
        runs, cases = columns.runs(first, last), []
        bindings: list[Binding] = []
        with suppress(CannotCompile):
            scene = self._lookup.scene(list(columns.bound))
            for is_short, _ in runs[:2]:
                case = scene.cases.get(columns.form(is_short))
                if not case or not case.recordings or not case.recordings[0].repeats:
                    break
                binding = self._lookup.binding(scene, case.recordings[0])
                if bindings and not binding.takes_turns_with(bindings[0]):
                    break
                cases.append(case)
                bindings.append(binding)
        order = -1 if runs[0][0] else 1  # full batches have program 0, so that one machine serves every stretch
        return cases[::order], bindings[::order], _stretches(runs if len(bindings) == 2 else runs[:1])

    def _run(
        self, binding: Binding, programs: Any, stretches: Any, steps: int, given: Callable[[int], Tensor]
    ) -> Outcome:
        policy, inputs = self._policy, []
        drawn: list[tuple[torch.Generator, Tensor]] = []
        for kind, index in binding.recording.inputs:
            if kind == ARGUMENT:
                inputs.append(given(index))
            else:
                generator = binding.scene.generators[index]
                drawn.append((generator, generator.get_state()))
                inputs.append(drawn_keys(generator, steps, self._options.seed, policy.taken))
        outcome = self._replicate.run(programs, stretches, Operands(binding.state, inputs, self._stays_finite))
        if outcome.outputs is None:
            for generator, earlier in drawn:
                generator.set_state(earlier)
        else:
            binding.commit()
            policy.taken, policy.streak, self._tally.compiled = policy.taken + steps, 0, self._tally.compiled + steps
        return outcome


@lru_cache(maxsize=64)
def _stretches(runs: tuple[tuple[bool, int], ...]) -> tuple[Stretch, ...]:
    return tuple(Stretch(int(is_short and len(runs) > 1), steps) for is_short, steps in runs)
