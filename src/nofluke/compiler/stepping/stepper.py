"""Takes one replicate's calls of one step: compiled where a recording applies, and otherwise as written."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import has_plain_modes
from nofluke.compiler.machine import Array, Operands, Outcome, Stretch
from nofluke.compiler.options import Options
from nofluke.compiler.record.call import ARGUMENT, Call, drawn_keys
from nofluke.compiler.record.forms import as_tensor, form_of
from nofluke.compiler.record.verdicts import Recording
from nofluke.compiler.replicates.replicate import Replicate
from nofluke.compiler.state.snapshot import Focus
from nofluke.compiler.stepping.audit import agrees
from nofluke.compiler.stepping.binding import Binding
from nofluke.compiler.stepping.columns import Columns
from nofluke.compiler.stepping.policy import Case, Policy, pays
from nofluke.compiler.stepping.pool import outcomes
from nofluke.compiler.stepping.scene import Scene
from nofluke.compiler.stepping.stacking import joined, stacked, stacked_logs

_ONE_STEP = (Stretch(0, 1),)
_MOST_SCENES = 4
_MOST_RECORDINGS = 4  # for one case
_MOST_WIDENINGS = 8
_FIRST_STRETCH = 512


class Stepper:
    def __init__(self, function: Callable[..., Any], options: Options, replicate: Replicate) -> None:
        self._function, self._options, self._replicate = function, options, replicate
        self._tally, self._policy, self._focus = replicate.tally(function, options), Policy(options.steps), Focus()
        self._scenes: list[Scene] = []  # the latest first
        self._bindings: dict[Scene, dict[Recording, Binding]] = {}
        self._cases: dict[Any, dict[Any, Case]] = {}  # by a scene's key, and then by the arguments' form
        self._stays_finite = True  # until PyTorch has confirmed that it does not
        self._ahead = 0  # steps that are left of a scan
        self._stretch, self._growth = _FIRST_STRETCH, 8

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        policy = self._policy
        if (policy.taken or self._options.steps) and not policy.rests():  # a first call often sets things up
            leaves: list[Any] = []
            objects: list[Any] = []
            form = form_of((args, kwargs), leaves, objects)
            if scene := self._scene(objects):
                try:
                    for binding in self._candidates(scene, form, leaves):
                        if (logs := self._take_one(binding, form, leaves)) is not None:
                            return binding.results(logs, 0, leaves)
                except CannotCompile as refusal:
                    self._tally.reason = str(refusal)
        if self._options.strict and policy.streak == policy.taken == 3:
            raise CannotCompile(self._tally.reason)
        policy.taken, policy.streak, self._tally.plain = policy.taken + 1, policy.streak + 1, self._tally.plain + 1
        return self._function(*args, **kwargs)

    def scan(self, bound: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        """`bound` is the instance, if the step is a method."""
        columns = Columns.of(bound, arguments)
        if columns is None:
            return joined([stacked(self.call((*bound, *row), {})) for row in zip(*arguments, strict=False)])
        parts, done = [], 0
        while done < columns.steps:
            self._ahead = columns.steps - done
            steps, part = self._take_many(columns, done)
            parts.append(part if steps else stacked(self.call(columns.row(done), {})))
            done += steps or 1
        self._ahead = 0
        return joined(parts)

    def _scene(self, objects: list[Any]) -> Scene | None:
        scenes, policy = self._scenes, self._policy
        if not has_plain_modes():
            self._tally.reason = "it is called under autocast, inference mode or another mode"
            return None
        for position, scene in enumerate(scenes):
            if scene.holds(objects):
                if position:
                    scenes.insert(0, scenes.pop(position))
                return scene
        if not policy.may_look():
            self._tally.reason = "the Python objects around it are replaced at every step"
            return None
        policy.looks += 1
        new = Scene(self._function, objects, self._focus)
        if scenes and (wider := self._focus | scenes[0].snapshot.changing(new.snapshot)) != self._focus:
            return self._widened(wider, objects)
        for old in [scene for scene in scenes if scene.key == new.key]:
            scenes.remove(old)
            old.learn_from(new)
            new = old if old.holds(objects) else new
        return self._entered(new)

    def _widened(self, focus: Focus, objects: list[Any]) -> Scene:
        self._focus = focus
        self._scenes.clear()
        return self._entered(Scene(self._function, objects, focus))

    def _entered(self, scene: Scene) -> Scene:
        scene.cases = self._cases.setdefault(scene.key, {})
        self._scenes[:] = [scene, *self._scenes[: _MOST_SCENES - 1]]
        self._bindings = {own: self._bindings.get(own, {}) for own in self._scenes}
        return scene

    def _candidates(self, scene: Scene, form: Any, leaves: list[Any], widenings: int = 0) -> Iterator[Binding]:
        """The caller stops at the first that serves."""
        case = scene.cases.get(form) or scene.cases.setdefault(form, self._policy.new_case())
        recordings = case.recordings
        for position, recording in enumerate(recordings):
            recordings.insert(0, recordings.pop(position))
            case.served += 1
            yield self._binding(scene, recording)
            case.served -= 1
        if case.is_due():
            self._policy.recorded += not recordings
            try:
                for outcome in outcomes(scene.key, self._call(scene, form, leaves)):
                    if isinstance(outcome, Focus) and widenings < _MOST_WIDENINGS:
                        self._policy.recorded -= not recordings
                        yield from self._candidates(self._widened(outcome, scene.objects), form, leaves, widenings + 1)
                        return
                    binding = self._binding(scene, self._worthwhile(outcome))
                    recordings.insert(0, binding.recording)
                    yield binding
                    del recordings[0]
                case.reason = "its Python branches in too many ways"
            except CannotCompile as refusal:
                case.reason = str(refusal)
            del recordings[_MOST_RECORDINGS:]
        self._tally.reason = case.reason

    def _worthwhile(self, outcome: Recording | Focus | CannotCompile) -> Recording:
        if not isinstance(outcome, Recording):
            raise CannotCompile(str(outcome) if isinstance(outcome, Exception) else "its Python values keep changing")
        if self._options.evaluates and any(kind != ARGUMENT for kind, _ in outcome.inputs):
            raise CannotCompile("it draws random numbers")
        if not pays(len(outcome.trace.operations), self._options.steps or self._policy.taken + self._ahead):
            raise CannotCompile("it has too many operators and too few steps to gain from compiling")
        return outcome

    def _binding(self, scene: Scene, recording: Recording) -> Binding:
        bindings = self._bindings[scene]
        if recording not in bindings:
            bindings[recording] = Binding(scene, recording, self._replicate.program(recording))
            self._replicate.claim(bindings[recording].changed_objects())
        return bindings[recording]

    def _call(self, scene: Scene, form: Any, leaves: list[Any]) -> Call:
        options, taken = self._options, self._policy.taken
        return Call(self._function, form, leaves, scene.objects, scene.snapshot, scene.tensors, options, taken)

    def _take_one(self, binding: Binding, form: Any, leaves: list[Any]) -> list[Array] | None:
        state = binding.prepared(leaves)
        if state is None:
            raise CannotCompile("it is given a tensor that is part of a graph from outside it, or that it also changes")
        taken = self._policy.taken
        if binding.program.audited_at < 0 or self._policy.audits(taken, ends_a_call=self._ahead <= 1):
            self._audit_if_due(binding, form, leaves)
        outcome = self._run([binding], _ONE_STEP, state, lambda index: as_tensor(leaves[index]))
        if outcome.overflowed:
            if self._audit(binding, form, leaves) is False:
                self._replicate.disagree(None)
            self._stays_finite = False
            return self._take_one(binding, form, leaves)
        return outcome.outputs

    def _audit_if_due(self, binding: Binding, form: Any, leaves: list[Any]) -> None:
        """The first replicate to get this far stands for the others."""
        taken, program = self._policy.taken, binding.program
        self._policy.audited = taken
        if taken > program.audited_at:
            if (verdict := self._audit(binding, form, leaves)) is False:
                self._replicate.disagree(program)
            program.audited_at = taken if verdict else program.audited_at

    def _audit(self, binding: Binding, form: Any, leaves: list[Any]) -> bool | None:
        with self._replicate.aside(binding.program) as run:
            return agrees(self._call(binding.scene, form, leaves).refreshed(), binding.recording, binding.state, run)

    def _take_many(self, columns: Columns, first: int) -> tuple[int, Any]:
        """As many steps as can be taken in one run, and their results."""
        last, taken = min(columns.steps, first + min(self._stretch, columns.most_at_once)), self._policy.taken
        if last == columns.steps and self._policy.audits(taken + last - first - 1, ends_a_call=True):
            last -= 1
        is_due = self._policy.audits(taken, ends_a_call=False)
        scene = (
            self._scene(list(columns.bound)) if last - first > 1 and not self._policy.streak and not is_due else None
        )
        bindings, stretches = self._plan(scene, columns, first, last) if scene else ([], ())
        state = bindings[0].prepared(columns.tensors) if bindings else None
        if state is None:
            self._stretch = max(self._stretch, 2)
            return 0, None
        steps = sum(stretch.steps for stretch in stretches)
        outcome = self._run(bindings, stretches, state, lambda index: columns.stream(index, first, first + steps))
        if outcome.outputs is None:
            self._stretch, self._growth = max(outcome.clean_steps, 1), 2
            done = self._take_many(columns, first) if outcome.clean_steps > 1 else (0, None)
            self._stretch = 1 if done[0] else 2
            return done
        self._stretch = max(self._stretch, min(steps, self._stretch) * self._growth)
        results = bindings[0].recording.results
        for step in range(steps) if results.appended else ():
            bindings[0].results(outcome.outputs, step)
        return steps, stacked_logs(results.returned, list(outcome.outputs), steps)

    def _plan(self, scene: Scene, columns: Columns, first: int, last: int) -> tuple[list[Binding], tuple[Stretch, ...]]:
        """A binding for each size of batch, and their turns, as far as the recordings go."""
        runs, bindings, step = columns.runs(first, last), dict[bool, Binding](), first
        for is_short, count in runs[:2]:
            case = scene.cases.get(form_of((columns.row(step), {}), [], []))
            if not case or not case.recordings or not case.recordings[0].repeats:
                break
            binding = self._binding(scene, case.recordings[0])
            if binding.program.audited_at < 0 or not all(map(binding.takes_turns_with, bindings.values())):
                break
            bindings[is_short], step, case.served = binding, step + count, case.served + count
        runs = runs if len(bindings) == len(runs[:2]) else runs[: len(bindings)]
        return [bindings[is_short] for is_short in sorted(bindings)], _stretches(runs, len(bindings) > 1)

    def _run(
        self, bindings: list[Binding], stretches: tuple[Stretch, ...], state: Any, given: Callable[[int], Tensor]
    ) -> Outcome:
        binding, policy, steps = (
            bindings[0],
            self._policy,
            1 if stretches is _ONE_STEP else sum(own.steps for own in stretches),
        )
        inputs, drawn = [], list[tuple[torch.Generator, Tensor]]()
        for kind, index in binding.recording.inputs:
            if kind == ARGUMENT:
                inputs.append(given(index))
            else:
                generator = binding.scene.generators[index]
                drawn.append((generator, generator.get_state()))
                inputs.append(drawn_keys(generator, steps, self._options.seed, policy.taken))
        programs = tuple([own.program for own in bindings])
        outcome = self._replicate.run(programs, stretches, Operands(state, inputs, self._stays_finite))
        if outcome.outputs is None:
            for generator, earlier in drawn:
                generator.set_state(earlier)
        else:
            binding.commit()
            policy.taken, policy.streak, self._tally.compiled = policy.taken + steps, 0, self._tally.compiled + steps
        return outcome


@lru_cache(maxsize=64)
def _stretches(runs: tuple[tuple[bool, int], ...], has_both: bool) -> tuple[Stretch, ...]:
    return tuple(Stretch(int(is_short and has_both), steps) for is_short, steps in runs)
