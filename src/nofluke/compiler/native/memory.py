"""Place a program's temporary buffers in one block, reusing memory so that it stays in the caches."""

from bisect import bisect_left, insort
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
        self._gaps: list[tuple[int, int]] = []  # their sizes and starts, in order
        self._ends: dict[int, int] = {}  # of the gaps, by their starts
        self._starts: dict[int, int] = {}  # and the reverse

    def take(self, size: int) -> int:
        """From the smallest gap that fits."""
        fitting = bisect_left(self._gaps, (size, 0))
        if fitting == len(self._gaps):
            start = self._starts.get(self.size, self.size)
            self._close(start)
            self.size = start + size
            return start
        start = self._gaps[fitting][1]
        self._open(start + size, self._close(start))
        return start

    def give_back(self, start: int, size: int) -> None:
        earliest = self._starts.get(start, start)
        self._close(earliest)
        self._open(earliest, self._close(start + size))

    def _open(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            insort(self._gaps, (end - start, start))

    def _close(self, start: int) -> int:
        """Remove any gap that starts here, and return its end."""
        end = self._ends.pop(start, start)
        if start < end:
            del self._starts[end], self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end
