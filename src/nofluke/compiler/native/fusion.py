"""Group instructions that can share one loop nest, so that what passes between them stays in registers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from nofluke.compiler.lower.instructions import ELEMENTWISE, REDUCTIONS, Instruction
from nofluke.compiler.lower.strides import Shape, collapse, refine
from nofluke.compiler.lower.views import Buffer, View
from nofluke.compiler.native.layout import transposed_axes

_MOST_INSTRUCTIONS = 64
_NEARBY = 6  # groups back that an instruction may always move


class _Access(NamedTuple):
    pattern: tuple[int, Shape, Shape]  # the element that it touches at each turn of the loops
    writes: bool = False
    first_write: bool = False
    reduces: bool = False


class Group:
    __slots__ = ("accesses", "followers", "fusable", "host", "instructions", "position", "reduced", "shape")

    def __init__(self, first: Instruction, position: int, wide: bool) -> None:
        self.instructions, self.shape, self.position = [first], first.output.shape, position
        self.host = self  # the group that it has been merged into
        self.followers: set[Group] = set()
        reduces = first.primitive in REDUCTIONS
        self.fusable = reduces or (first.primitive in ELEMENTWISE and not (wide and transposed_axes(first)))
        self.reduced = _reduced_pattern(first.output) if reduces else None
        self.accesses: dict[Buffer, list[_Access]] = defaultdict(list)
        for view in first.inputs:
            if view.buffer.constant is None:
                self.accesses[view.buffer].append(_Access(_pattern(view)))
        self.accesses[first.output.buffer].append(_Access(_pattern(first.output), True, first.first_write, reduces))
        for view in first.results:
            self.accesses[view.buffer].append(_Access(_pattern(view), writes=True))

    def current(self) -> Group:
        while self.host.host is not self.host:
            self.host = self.host.host
        return self.host

    def absorb(self, other: Group, at_front: bool = False) -> bool:
        """Take in another group's instructions, if each turn of the loops then needs only its own elements."""
        count = len(self.instructions) + len(other.instructions)
        if not (self.fusable and other.fusable) or count > _MOST_INSTRUCTIONS:
            return False
        shape = refine(self.shape, other.shape)
        if shape is None or (self.reduced and other.reduced and self.reduced != other.reduced):
            return False
        for buffer in self.accesses.keys() & other.accesses.keys():
            if any(_conflict(ours, theirs) for ours in self.accesses[buffer] for theirs in other.accesses[buffer]):
                return False
        self.shape, self.reduced, other.host = shape, self.reduced or other.reduced, self
        ordered = (other, self) if at_front else (self, other)
        self.instructions = ordered[0].instructions + ordered[1].instructions
        for buffer, accesses in other.accesses.items():
            self.accesses[buffer] += accesses
        return True


def fuse(instructions: list[Instruction], wide: bool) -> list[Group]:
    groups: list[Group] = []
    writers: dict[Buffer, list[Group]] = defaultdict(list)
    readers: dict[Buffer, list[Group]] = defaultdict(list)
    uses = Counter(view.buffer for instruction in instructions for view in instruction.inputs)
    for instruction in instructions:
        group, target = Group(instruction, len(groups), wide), instruction.output.buffer
        sources = [view.buffer for view in instruction.inputs if view.buffer.constant is None]
        awaited = [*readers[target], *(() if instruction.first_write else writers[target])]
        awaited = _latest_first([*awaited, *(writer for buffer in sources for writer in writers[buffer])])
        earliest = max(awaited[0].position if awaited else 0, len(groups) - _NEARBY)
        sharing = _latest_first(reader for buffer in sources for reader in readers[buffer][-2:])
        hosts = [other for other in (*awaited[:1], *sharing) if other.position >= earliest]
        # Moving further back is worth it only if its result then takes an input's place in memory.
        if awaited and (
            instruction.primitive == "copy"
            or any(uses[buffer] == sources.count(buffer) for buffer in sources if writers[buffer])
        ):
            hosts.insert(0, awaited[0])
        host = next((other for other in hosts if other.absorb(group)), None)
        if host is None:
            groups.append(host := group)
        for earlier in awaited:
            # An earlier group that nothing else waits for can move down into this one.
            if earlier is host:
                continue
            is_awaited = any(follower.current() not in (host, earlier) for follower in earlier.followers)
            if is_awaited or not host.absorb(earlier, at_front=True):
                earlier.followers.add(host)
        for buffer in (target, *(view.buffer for view in instruction.results)):
            writers[buffer].append(host)
        for buffer in sources:
            readers[buffer].append(host)
    return [group for group in groups if group.host is group]


def _latest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted({group.current() for group in groups}, key=lambda group: -group.position)


def _conflict(first: _Access, second: _Access) -> bool:
    if not (first.writes or second.writes) or (first.first_write and second.first_write):
        return False
    return first.pattern != second.pattern or first.reduces or second.reduces


def _pattern(view: View) -> tuple[int, Shape, Shape]:
    shape, (strides,) = collapse(view.shape, view.strides)
    return view.offset, shape, strides


def _reduced_pattern(output: View) -> tuple[tuple[int, bool], ...]:
    """The lengths of the runs of kept and reduced axes."""
    runs: list[tuple[int, bool]] = []
    for n, stride in zip(output.shape, output.strides, strict=True):
        joined = runs.pop()[0] if runs and runs[-1][1] == (not stride) else 1
        runs.append((joined * n, not stride))
    return tuple(runs)
