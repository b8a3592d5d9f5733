"""A call that is about to be made: the function, its arguments, and all that it can reach."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.options import Options
from nofluke.compiler.record.forms import as_tensor, filled
from nofluke.compiler.state.snapshot import Snapshot
from nofluke.compiler.state.tensors import Tensors, whole_storage

STORAGE, NUMBER, NEW, ARGUMENT, KEY = "storage", "number", "new", "argument", "key"


class Source(NamedTuple):
    """Where a program's state or input comes from.

    The number is a place among the tensors, or counts the snapshot's numbers, the leaves or the generators.
    """

    kind: str
    number: int


class Call(NamedTuple):
    function: Callable[..., Any]
    form: Any  # of the arguments
    leaves: list[Any]
    objects: list[Any]
    snapshot: Snapshot
    tensors: Tensors
    options: Options
    taken: int  # steps before this one
    most_operators: int | None = None  # that are worth recording

    def arguments(self, leaves: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        (forms, names), sources = self.form, (iter(leaves), iter(self.objects))
        values, count = [filled(form, *sources) for form in forms], len(forms) - len(names)
        return tuple(values[:count]), dict(zip(names, values[count:], strict=True))

    def looked_at_again(self) -> tuple[Snapshot, Tensors]:
        snapshot = Snapshot((self.function, self.objects), self.snapshot.focus)
        return snapshot, Tensors(snapshot)

    def refreshed(self) -> Call:
        """With the numbers and tensors that have been replaced since its snapshot was taken."""
        snapshot, tensors = self.looked_at_again()
        return self._replace(snapshot=snapshot, tensors=tensors)

    def next_keys(self) -> list[Tensor]:
        """This step's key from each generator, which stays as it is."""
        keys = []
        for generator in generators_in(self.snapshot):
            state = generator.get_state()
            keys.append(drawn_keys(generator, 1, self.options.seed, self.taken)[0].clone())
            generator.set_state(state)
        return keys

    def contents(self, source: Source) -> Any:
        """In a form that can be compared."""
        if source.kind == NUMBER:
            return repr(self.snapshot.numbers[source.number].slot.get())
        is_state = source.kind == STORAGE
        tensor = (
            whole_storage(self.tensors.values[source.number]) if is_state else as_tensor(self.leaves[source.number])
        )
        return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().tobytes()


def generators_in(snapshot: Snapshot) -> list[torch.Generator]:
    """The default one comes first."""
    found = (found.value for found in snapshot.objects if type(found.value) is torch.Generator)
    return list(dict.fromkeys([torch.default_generator, *found]))


def drawn_keys(generator: torch.Generator, steps: int, seed: int | None, taken: int) -> Tensor:
    """Of the random numbers of the next steps. Unless a seed stands in for it, the generator moves on."""
    if seed is None or generator is not torch.default_generator:
        return torch.empty(steps, 2, dtype=torch.int32).random_(generator=generator)
    counts = np.arange(taken, taken + steps, dtype=np.int32)
    return torch.from_numpy(np.stack([counts, np.full_like(counts, seed)], axis=1))
