"""Place a program's temporary buffers in one block, reusing memory so that it stays in the caches."""

from bisect import insort
from collections.abc import Collection, Sequence

from nofluke.compiler.lower.views import Buffer

LINE = 64  # bytes


def padded(size: int) -> int:
    """Whole cache lines, and an odd number of them, so that buffers do not compete for the same cache sets."""
    return (-(-size // LINE) | 1) * LINE


def plan_memory(
    uses: Sequence[Collection[Buffer]], replaces: dict[Buffer, Buffer], lasting: Collection[Buffer], lanes: int
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the size of the block, given the buffers that each kernel uses in turn.

    A buffer may take over the one that it `replaces`, if that is not used afterwards.
    """
    last_use = {buffer: turn for turn, used in enumerate(uses) for buffer in used}
    offsets: dict[Buffer, int] = {}
    block = _Block()
    for turn, used in enumerate(uses):
        ending = [each for each in used if last_use[each] == turn and each not in lasting]
        for buffer in (each for each in used if each not in offsets):
            if replaces.get(buffer) in ending:
                offsets[buffer] = offsets[replaces[buffer]]
                ending.remove(replaces[buffer])
            else:
                offsets[buffer] = block.take(_size(buffer, lanes))
        for buffer in ending:
            block.give_back(offsets[buffer], _size(buffer, lanes))
    return offsets, block.size


def _size(buffer: Buffer, lanes: int) -> int:
    return padded(buffer.size * buffer.dtype.itemsize * lanes)


class _Block:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # their starts and ends, in order

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if not fitting:
            start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
            self.size = start + size
            return start
        start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
        self._gaps.remove((start, end))
        if start + size < end:
            insort(self._gaps, (start + size, end))
        return start

    def give_back(self, start: int, size: int) -> None:
        touching = [gap for gap in self._gaps if gap[1] == start or gap[0] == start + size]
        for gap in touching:
            self._gaps.remove(gap)
        ends = [start, start + size, *(end for gap in touching for end in gap)]
        insort(self._gaps, (min(ends), max(ends)))
