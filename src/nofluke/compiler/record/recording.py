"""Record one call without making it, and refuse it if its Python does anything that a compiled step would skip."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile, ChangesArguments
from nofluke.compiler.internals import unwatched
from nofluke.compiler.record import changes
from nofluke.compiler.record.call import ARGUMENT, KEY, NUMBER, STORAGE, Call, Source, generators_in
from nofluke.compiler.record.forms import OBJECT, as_tensor, items_in
from nofluke.compiler.record.generators import Generators
from nofluke.compiler.record.guards import Guards, recording_guards
from nofluke.compiler.record.indexing import copies_act_as_views
from nofluke.compiler.record.numbers import Number
from nofluke.compiler.record.reads import SymbolicCalls
from nofluke.compiler.record.recorder import Recorder
from nofluke.compiler.record.sandbox import Sandbox, simple_kernels
from nofluke.compiler.record.tripwires import Array
from nofluke.compiler.record.verdicts import Recording, Results, Verdict
from nofluke.compiler.record.wiring import Wiring
from nofluke.compiler.state.differences import changing_values, first_difference
from nofluke.compiler.state.snapshot import Focus
from nofluke.compiler.state.tensors import is_dense, overlaps


def record(call: Call) -> Verdict:
    """Numbers are symbolic as far as the step's code can work with that. An error in it gives a refusal."""
    if any(isinstance(found.value, torch.optim.LBFGS) for found in call.snapshot.objects):
        return Verdict(CannotCompile("L-BFGS takes another way through its iterations at each step"), {})
    for symbolic, in_arguments in ((True, True), (False, True), (False, False)):
        attempt = _Attempt(call, symbolic, in_arguments)
        try:
            return attempt.verdict()
        except Exception as error:
            failure = f"{type(error).__name__}: {str(error).strip().partition('\n')[0][:120]}"
        finally:
            attempt.release()
    return Verdict(CannotCompile(f"recording it raised {failure}"), None)


class _Attempt:
    def __init__(self, call: Call, symbolic: bool, in_arguments: bool) -> None:
        self._call, self._sandbox, self._in_arguments = call, Sandbox(call.snapshot), in_arguments
        self._keys = call.next_keys()
        self._generators = Generators(generators_in(call.snapshot)[1:], self._key)
        self._recorder = Recorder([], self._generators)
        self._recorder.before_write, self._recorder.most_operators = self._keep, call.most_operators
        self._guards = Guards(self._recorder, symbolic)
        self._wiring = Wiring(call, self._guards)

    def verdict(self) -> Verdict:
        outcome: Recording | Focus | CannotCompile
        with ExitStack() as stack:
            stack.callback(self._generators.restore)
            stack.callback(recording_guards.reset, recording_guards.set(self._guards))
            stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
            try:
                stack.enter_context(self._sandbox)
                outcome = self._recording()
            except CannotCompile as refusal:
                outcome = type(refusal)(*refusal.args)  # with no traceback to keep the step's tensors alive
            except Exception:
                if not self._recorder.refusal:
                    raise
        if self._recorder.refusal:
            outcome = type(self._recorder.refusal)(*self._recorder.refusal.args)
        if self._sandbox.focus != self._call.snapshot.focus:
            outcome = self._sandbox.focus
        # A program checks its guards itself, so what a recording assumes only saves trying it in vain.
        is_recorded = isinstance(outcome, Recording)
        return Verdict(outcome, self._wiring.pinned_numbers() if is_recorded else self._wiring.all_that_python_saw())

    def release(self) -> None:
        """Its parts refer to each other, and would keep all the step's tensors until a garbage collection."""
        for part in (self._recorder, self._sandbox, self):
            vars(part).clear()

    def _recording(self) -> Recording | Focus:
        call, wiring, before, tensors = self._call, self._wiring, self._call.snapshot, self._call.tensors
        homes, required_grad = self._add_state(), [tensors.values[place].requires_grad for place in tensors.leaves]
        self._guards.seeds = {self._recorder.reference(own.detach()).storage for own in call.options.seed_states}
        modes = (simple_kernels(), SymbolicCalls(self._guards, self._in_arguments), self._recorder)
        given, numbers, returned = self._sandbox.run(self._run, *modes)
        self._generators.require_no_seeding()
        changed: list[Any] = [homes[place] for kind, place in wiring.written() if kind == STORAGE]
        if overlaps(changed, [home for home in homes if home is not None]):
            raise CannotCompile("it changes a tensor that shares part of its memory with another")
        if self._generators.made_one and not call.options.seed_states:
            raise CannotCompile("it draws from a `torch.Generator` that it makes itself")

        flags = changes.undone_flags(self._sandbox.checkpoint)
        switches = changes.undone_switches(tensors, required_grad)
        after, tensors_after = call.looked_at_again()
        if (name := first_difference(before, after)) is not None:
            if (wider := before.focus | changing_values(before, after)) != before.focus:
                return wider
            raise CannotCompile(f"it changes `{name}`, a Python value")
        results = Results(
            wiring.output(returned),
            tuple((number, wiring.output(item)) for number, item in self._sandbox.appended),
            tuple((n, wiring.output(x.grad)) for n, x in enumerate(given) if type(x) is Tensor and x.requires_grad),
        )
        set_numbers = [(n, own.value) for n, own in enumerate(after.numbers) if own.value is not numbers[n]]
        made = changes.Changes(
            flags,
            switches,
            cleared=[
                place for place, now in enumerate(tensors_after.values) if now is None and homes[place] is not None
            ],
            numbers=[(index, wiring.set_number(index, value)) for index, value in set_numbers],
            fresh=wiring.housed(changes.fresh_storages(tensors, homes, tensors_after), homes),
            kept={place for place, found in enumerate(tensors_after.found) if found.value is tensors.values[place]},
            replaced=changes.replaced_containers(before, after),
        )
        if not copies_act_as_views(self._recorder.operations, self._guards.copies, wiring.kept()):
            raise RuntimeError("an index that changes has to give a view")  # which the next attempt's will
        trace, state, inputs = wiring.trace()
        is_in_turn = all(fresh.home.kind == STORAGE for fresh in made.fresh)
        repeats = is_in_turn and tensors.key == tensors_after.key and not flags and not switches
        written = wiring.written()
        return Recording(
            trace, state, inputs, results, made, [n for n, own in enumerate(state) if own in written], repeats
        )

    def _add_state(self) -> list[Tensor | None]:
        """Returns the tensors as they lie now."""
        tensors = self._call.tensors
        homes = [tensor.detach() if is_dense(tensor) else None for tensor in tensors.values]
        for place, (tensor, home) in enumerate(zip(tensors.values, homes, strict=True)):
            if home is not None and not self._recorder.varies(home):
                self._wiring.add(Source(STORAGE, place), home)
            elif tensor is not None and (torch.nn.parameter.is_lazy(tensor) or not tensor.is_cpu):
                raise CannotCompile(f"`{tensors.name(place)}` has no values in the processor's memory")
            elif tensor is not None and place >= len(tensors.found) and tensor.layout != torch.strided:
                raise CannotCompile(f"`{tensors.name(place)}` is sparse")
        return homes

    def _run(self) -> tuple[list[Any], list[Any], Any]:
        """Returns what stood in for the arguments and for the numbers, and the step's result."""
        call, numbers = self._call, []
        for index, found in enumerate(call.snapshot.numbers):
            numbers.append(self._number(Source(NUMBER, index), found.value))
            found.slot.set(numbers[-1])
        for found, tensor in call.snapshot.viewed:
            array = Array(tensor, self._guards, found.value)
            if not self._guards.symbolic:
                array.read()
            self._sandbox.stand_in_for_array(found, array if self._guards.symbolic else None)
        given = [self._argument(Source(ARGUMENT, index), leaf) for index, leaf in enumerate(call.leaves)]
        args, kwargs = call.arguments(given)
        arguments, grad_mode = [*args, *kwargs.values()], torch.is_grad_enabled()
        items = list(map(items_in, arguments))
        returned = call.function(*args, **kwargs)
        written = {id(given[index]) for kind, index in self._wiring.written() if kind == ARGUMENT}
        changed = frozenset(
            position
            for position, (form, was) in enumerate(zip(call.form[0], items, strict=True))
            if form != OBJECT and (_ids(items_in(arguments[position])) != _ids(was) or written & set(_ids(was)))
        )
        if changed:
            raise ChangesArguments(changed)
        if torch.is_grad_enabled() != grad_mode:
            raise CannotCompile("it leaves gradients turned on or off")
        return given, numbers, returned

    def _number(self, source: Source, value: Any) -> Any:
        plain = value if isinstance(value, float) else int(value)
        number = Number(plain, partial(self._wiring.cell, source, plain), self._guards)
        is_symbolic = self._in_arguments if source.kind == ARGUMENT else self._guards.symbolic
        return number if is_symbolic else number.pinned()

    def _argument(self, source: Source, leaf: Any) -> Any:
        if isinstance(leaf, int | float | np.int64):
            return self._number(source, leaf)
        with unwatched():
            tensor = self._wiring.add(source, as_tensor(leaf).clone(memory_format=torch.contiguous_format))
        if type(leaf) is Tensor:
            return tensor
        array = Array(tensor, self._guards)
        return array if self._guards.symbolic else np.asarray(array)

    def _key(self, generator: int) -> Tensor:
        with unwatched():
            return self._wiring.add(Source(KEY, generator), self._keys[generator])

    def _keep(self, tensor: Tensor) -> None:
        if self._recorder.is_source(tensor):
            self._sandbox.checkpoint.keep(tensor)


def _ids(values: list[Any]) -> list[int]:
    return list(map(id, values))
