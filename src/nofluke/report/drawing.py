"""What all figures share. Layouts are in inches and grow with the number of variants, so labels never collide."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE, GREY = (
    *("#0072B2", "#D55E00", "#009E73", "#E69F00", "#56B4E9", "#CC79A7", "#777777"),
)
_SERIES = (BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE, "#000000")
MOST_PANELS = 30

STYLE: dict[str, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # users' names stay text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "savefig.dpi": 110,
    "svg.fonttype": "none",
    "svg.hashsalt": "nofluke",
}

Named = Iterator[tuple[str, Figure]]  # a file's name, and its figure


def series(index: int) -> dict[str, Any]:
    """No two of the first 42 have the same colour and marker."""
    return {"color": _SERIES[index % 7], "marker": "osD^vP"[index % 6]}


def inches(labels: Sequence[str]) -> float:
    return 0.08 * max(map(len, labels), default=0)


def chart(
    title: str, x: str, y: str = "", size: tuple[float, float] = (5, 3), left: float = 0.8, right: float = 0.4
) -> Axes:
    width, height = left + size[0] + right, size[1] + 1.05
    figure = Figure((width, height))
    figure.text(0.15 / width, 1 - 0.15 / height, title, va="top", weight="bold")
    axes = figure.add_axes((left / width, 0.55 / height, size[0] / width, size[1] / height))
    axes.set(xlabel=x, ylabel=y)
    return axes


def chart_with_legend(title: str, x: str, y: str, names: Sequence[str]) -> Axes:
    return chart(title, x, y, size=(5, max(3, 0.2 * len(names))), right=inches(names) + 0.9)


def legend(axes: Axes) -> Figure:
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)
    return figure_of(axes)


def rows_chart(title: str, x: str, names: Sequence[str], right: float = 0.4) -> Axes:
    """A row for each name, from the top."""
    axes = chart(title, x, size=(5, 0.28 * len(names) + 0.2), left=inches(names) + 0.3, right=right)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return axes


def panels(title: str, x: str, y: str, names: Sequence[str], width: float = 2.0) -> dict[str, Axes]:
    """A small chart for each of the first `MOST_PANELS` names, all on the same scales."""
    if len(names) > MOST_PANELS:
        title, names = f"{title} (the first {MOST_PANELS} of {len(names)})", names[:MOST_PANELS]
    width = max(width, inches(names))
    columns = min(len(names), max(1, int(8.5 // width)))
    rows = ceil(len(names) / columns)
    total = (max(0.95 + columns * (width + 0.25), 0.085 * len(title) + 0.3), 0.95 + rows * 2.2)
    figure = Figure(total)
    figure.text(0.15 / total[0], 1 - 0.15 / total[1], title, va="top", weight="bold")
    found: dict[str, Axes] = {}
    for place, name in enumerate(names):
        row, column = divmod(place, columns)
        corner = ((0.9 + column * (width + 0.25)) / total[0], (0.55 + (rows - 1 - row) * 2.2) / total[1])
        first = next(iter(found.values()), None)
        axes = found[name] = figure.add_axes((*corner, width / total[0], 1.75 / total[1]), sharex=first, sharey=first)
        lowest = place + columns >= len(names)
        axes.set_title(name, y=1)
        axes.set(xlabel=x if lowest else "", ylabel="" if column else y)
        axes.tick_params(labelleft=not column, labelbottom=lowest)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
    return found


def figure_of(axes: Axes | dict[str, Axes]) -> Figure:
    first = next(iter(axes.values())) if isinstance(axes, dict) else axes
    assert isinstance(first.figure, Figure)
    return first.figure


def logarithmic(axis: Axis) -> None:
    """Call it after drawing. Ticks are plain numbers, at 1, 2 and 5 where the range is short."""
    low, high = axis.get_data_interval()
    if not 0 < low <= high / 3:
        return
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 60 * low else (1,), numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
