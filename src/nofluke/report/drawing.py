"""What all figures share. Each is as wide as a phone, and grows downwards with the number of variants."""

import textwrap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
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
_LEAST_SHARE = 0.5  # of an axis, that the rows which matter most should span
_WIDTH, _LINE, _LETTER = 4.0, 0.17, 0.075  # in inches, as are all layouts here

STYLE: dict[str, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # users' names stay text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 130,
    "svg.fonttype": "none",
    "svg.hashsalt": "nofluke",
}

Named = Iterator[tuple[str, Figure]]  # a file's name, and its figure


def series(index: int) -> dict[str, Any]:
    """No two of the first 42 have the same colour and marker."""
    return {"color": _SERIES[index % 7], "marker": "osD^vP"[index % 6]}


def short(label: object, length: int) -> str:
    """Long names mostly differ at their ends, so the middle goes."""
    text = str(label)
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[len(text) - length // 2 :]}"


def chart(title: str, x: str, y: str = "", height: float = 2.4, left: float = 0.85, below: float = 0.0) -> Axes:
    x = textwrap.fill(x, 40)
    bottom = below + 0.35 + _LINE * len(x.splitlines())
    axes = _axes(_figure(title, height + bottom), left, bottom, _WIDTH - left - 0.3, height)
    axes.set(xlabel=x, ylabel=short(y, 30))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return axes


def chart_with_legend(title: str, x: str, y: str, names: Sequence[str]) -> Axes:
    return chart(title, x, y, below=0.2 * len(names) + 0.15)


def legend(axes: Axes) -> Figure:
    figure, (handles, names) = figure_of(axes), axes.get_legend_handles_labels()
    figure.legend(handles, [short(name, 42) for name in names], loc="lower left")
    return figure


def rows_chart(title: str, x: str, names: Sequence[str]) -> Axes:
    """A row for each name, from the top, with the name above it."""
    axes = chart(title, x, height=0.4 * len(names), left=0.3)
    axes.set(yticks=[], ylim=(len(names) - 0.65, -0.65))
    axes.spines.left.set_visible(False)
    for row, name in enumerate(names):
        label_row(axes, row, short(name, 32))
    return axes


def label_row(axes: Axes, row: int, text: str, right: bool = False, colour: str = "black") -> None:
    side = "right" if right else "left"
    axes.text(int(right), row - 0.2, text, color=colour, ha=side, va="bottom", transform=axes.get_yaxis_transform())


def focus(axes: Axes, values: Sequence[float], spans: Mapping[int, tuple[float, float]]) -> None:
    """Fit a chart of rows to the values, if the other rows would squeeze them. An arrow marks each that runs off it."""
    scale = axes.xaxis.get_transform()
    known = scale.transform(np.array(values, dtype=float))
    known, (first, last) = known[np.isfinite(known)], scale.transform(np.array(axes.get_xlim()))
    if not len(known) or not 0 < np.ptp(known) < _LEAST_SHARE * (last - first):
        return
    low, high = scale.inverted().transform(np.array([known.min(), known.max()]) + np.ptp(known) * np.array([-0.1, 0.1]))
    if axes.get_xscale() == "log" and high < 3 * low:
        axes.set_xscale("linear")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif axes.get_xscale() == "log" and high < 30 * low:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=5))
    axes.set_xlim(low, high)
    for row, (least, most) in spans.items():
        for is_off, edge, marker in ((least < low, low, "<"), (most > high, high, ">")):
            if is_off:
                axes.plot(edge, row, marker, color=GREY, markersize=6, clip_on=False)


def panels(
    title: str, x: str, y: str, names: Sequence[str], wide: bool = False, scales: Mapping[str, Hashable] | None = None
) -> dict[str, Axes]:
    """A small chart for each of the first `MOST_PANELS` names. Those with the same entry in `scales` share axes."""
    if len(names) > MOST_PANELS:
        title, names = f"{title} (the first {MOST_PANELS} of {len(names)})", names[:MOST_PANELS]
    columns = 1 if wide or len(names) == 1 or max(map(len, names)) > 24 else 2
    rows, cell, height = ceil(len(names) / columns), _WIDTH / columns, 2.0
    figure, found, firsts = _figure(title, rows * height), dict[str, Axes](), dict[Hashable, Axes]()
    for place, name in enumerate(names):
        row, column = divmod(place, columns)
        left, bottom, scale = column * cell, (rows - 1 - row) * height, scales[name] if scales else None
        axes = found[name] = _axes(figure, left + 0.75, bottom + 0.5, cell - 0.9, height - 0.85, firsts.get(scale))
        firsts.setdefault(scale, axes)
        heading = short(name, int(cell / _LETTER) - 2)
        figure.text(left + 0.12, bottom + height - 0.2, heading, transform=figure.dpi_scale_trans)
        axes.set(xlabel=short(x, 16 if columns > 1 else 36), ylabel=short(y, 18))
        axes.tick_params(labelsize=8, pad=2)
        axes.xaxis.set_major_locator(MaxNLocator(2 if columns > 1 else 5, steps=[1, 2, 5, 10], integer=True))
    return found


def warn(axes: Axes, text: str) -> None:
    """Across a panel that would otherwise look better than it is."""
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    axes.text(0.5, 0.85, text, color=VERMILION, ha="center", va="center", transform=axes.transAxes, bbox=backing)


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
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,), numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}" if low > 1e-4 else f"{value:.0e}"))


def are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def places(values: Sequence[Any]) -> dict[str, float]:
    """Where each value stands on its axis: numbers as they are, and anything else in turn."""
    if are_numbers(values):
        return {str(value): value for value in values}
    return {name: place for place, name in enumerate(dict.fromkeys(map(str, values)))}


def mark_places(axes: Axes, places: dict[str, float]) -> None:
    """On the horizontal axis, after drawing."""
    spread = sorted(places.values())
    if spread[0] > 0 and spread[-1] >= 8 * spread[0]:
        logarithmic(axes.xaxis)
    if len(places) <= 10 or spread == list(range(len(places))):
        labels = [short(name, 14) for name in places]
        crowded = max(map(len, labels)) * len(labels) > 34
        axes.set_xticks(list(places.values()), labels, rotation=25 * crowded, fontsize=8 if crowded else 9)


def _figure(title: str, height: float) -> Figure:
    """With that much room below its title."""
    lines = textwrap.wrap(title, 44)
    figure = Figure((_WIDTH, height + 0.25 + _LINE * len(lines)))
    top = figure.get_figheight() - 0.1
    figure.text(0.12, top, "\n".join(lines), va="top", weight="bold", transform=figure.dpi_scale_trans)
    return figure


def _axes(figure: Figure, left: float, bottom: float, width: float, height: float, like: Axes | None = None) -> Axes:
    total = figure.get_figheight()
    return figure.add_axes((left / _WIDTH, bottom / total, width / _WIDTH, height / total), sharex=like, sharey=like)
