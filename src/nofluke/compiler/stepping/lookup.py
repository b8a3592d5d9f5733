"""Finds the recordings that may apply to a call, and has new ones made when the policy allows."""

from collections.abc import Callable, Iterator
from typing import Any

from nofluke.compiler.errors import CannotCompile, ChangesArguments
from nofluke.compiler.internals import has_plain_modes
from nofluke.compiler.options import Options
from nofluke.compiler.record.call import ARGUMENT, Call
from nofluke.compiler.record.verdicts import Recording
from nofluke.compiler.replicates.machines import Machines
from nofluke.compiler.state.differences import changing_object, changing_values
from nofluke.compiler.state.snapshot import Focus
from nofluke.compiler.stepping.binding import Binding
from nofluke.compiler.stepping.policy import Case, Policy
from nofluke.compiler.stepping.pool import outcomes
from nofluke.compiler.stepping.scene import Scene

_MOST_SCENES = 4
_MOST_RECORDINGS = 4  # for one case
_MOST_WIDENINGS = 8
_FREE_LOOKS = 8  # after which whatever causes them is sealed, in case the step does not use it


class Lookup:
    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        policy: Policy,
        machines: Machines,
        claim: Callable[[list[Any]], None],
    ) -> None:
        """`claim` is told of the objects that each new binding changes."""
        self._function, self._options, self._policy = function, options, policy
        self._machines, self._claim = machines, claim
        self._focus = Focus(counters=options.varying, sealed=options.varying)
        self._refusal = ""  # the latest, which also explains cases that are not yet recorded
        self.changed_arguments: frozenset[int] = frozenset()
        self._scenes: list[Scene] = []  # the latest first
        self._bindings: dict[Scene, dict[Recording, Binding]] = {}
        self._cases: dict[Any, dict[Any, Case]] = {}  # by a scene's key, and then by the arguments' form

    def scene(self, objects: list[Any]) -> Scene:
        """As it is now, with these objects among the arguments."""
        if not has_plain_modes():
            raise CannotCompile("it is called under autocast, inference mode or another mode")
        scenes = self._scenes
        for position, scene in enumerate(scenes):
            if scene.holds(objects):
                if position:
                    scenes.insert(0, scenes.pop(position))
                return scene
        if not self._policy.may_look():
            raise CannotCompile("the Python objects around it are replaced at every step")
        self._policy.looks += 1
        new = Scene(self._function, objects, self._focus)
        wider = self._focus | changing_values(scenes[0].snapshot, new.snapshot) if scenes else self._focus
        if scenes and self._policy.looks > _FREE_LOOKS + self._policy.taken // 8:
            wider |= changing_object(scenes[0].snapshot, new.snapshot)
            if wider != self._focus:
                self._policy.recorded = 0  # the cases so far say nothing of those to come
        if wider != self._focus:
            return self._widened(wider, objects)
        for old in [scene for scene in scenes if scene.key == new.key]:
            scenes.remove(old)
            old.learn_from(new)
            new = old if old.holds(objects) else new
        return self._entered(new)

    def candidates(self, scene: Scene, form: Any, leaves: list[Any], widenings: int = 0) -> Iterator[Binding]:
        """The caller stops at the first that serves. If none does, this ends by raising the reason."""
        case = scene.cases.get(form) or scene.cases.setdefault(form, self._policy.new_case())
        recordings = case.recordings
        for position, recording in enumerate(recordings):
            if position:
                recordings.insert(0, recordings.pop(position))
            case.served += 1
            yield self.binding(scene, recording)
            case.served -= 1
        if not case.is_due():
            raise CannotCompile(case.reason if case.misses > case.patience else self._refusal or case.reason)
        del recordings[_MOST_RECORDINGS - 1 :]
        case.reason = "its Python branches in too many ways"
        call = self.call(scene, form, leaves)._replace(most_operators=self._policy.most_operators())
        for outcome in outcomes((scene.key, call.most_operators), call):
            if isinstance(outcome, Focus) and widenings < _MOST_WIDENINGS:
                yield from self.candidates(self._widened(outcome, scene.objects), form, leaves, widenings + 1)
            if isinstance(outcome, ChangesArguments):
                self.changed_arguments |= outcome.positions
            self._policy.recorded += not recordings
            try:
                binding = self.binding(scene, self._worthwhile(outcome))
            except CannotCompile as refusal:
                case.reason = self._refusal = str(refusal)
                break
            recordings.insert(0, binding.recording)
            yield binding
            del recordings[0]
            self._policy.recorded -= not recordings
        raise CannotCompile(case.reason)

    def binding(self, scene: Scene, recording: Recording) -> Binding:
        bindings = self._bindings[scene]
        if recording not in bindings:
            bindings[recording] = Binding(scene, recording, self._machines.program(recording))
            self._claim(bindings[recording].changed_objects())
        return bindings[recording]

    def call(self, scene: Scene, form: Any, leaves: list[Any]) -> Call:
        options, taken = self._options, self._policy.taken
        return Call(self._function, form, leaves, scene.objects, scene.snapshot, scene.tensors, options, taken)

    def _widened(self, focus: Focus, objects: list[Any]) -> Scene:
        self._focus = focus
        self._scenes.clear()
        return self._entered(Scene(self._function, objects, focus))

    def _entered(self, scene: Scene) -> Scene:
        scene.cases = self._cases.setdefault(scene.key, {})
        self._scenes[:] = [scene, *self._scenes[: _MOST_SCENES - 1]]
        self._bindings = {own: self._bindings.get(own, {}) for own in self._scenes}
        return scene

    def _worthwhile(self, outcome: Recording | Focus | CannotCompile) -> Recording:
        if not isinstance(outcome, Recording):
            raise CannotCompile(str(outcome) if isinstance(outcome, Exception) else "its Python values keep changing")
        if self._options.evaluates and any(kind != ARGUMENT for kind, _ in outcome.inputs):
            raise CannotCompile("it draws random numbers")
        if self._options.instead and not outcome.changes_nothing:
            raise CannotCompile("it changes when it predicts")
        return outcome
