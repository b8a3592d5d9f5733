"""Pick the header and the rows out of a file's lines, from among titles, comments and empty cells."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from nofluke.errors import UserError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-", "--", "–", "—", "n.a.", "<na>", "(null)", "\\n")
_DATUM = re.compile(r"[-+−]?[.,]?\d[\d.,/: -]*([eE][-+]?\d+|T[\d:.]+Z?)?")  # a number or a date
SPREADSHEET_ERROR = r"#N/[AD]|#NV|#[¡¿]?[A-ZÄÖÜ/0]+[!?]|####+|Err:\d{3}"  # in several languages
_SAMPLE = 200

Line = tuple[int, list[str]]  # its number in the file, and its cells


def find_table(path: object, lines: list[Line], middle: pd.DataFrame | None = None) -> pd.DataFrame:
    """Find the header and the rows among a file's lines. `middle` holds further rows, by line number."""
    lines = [line for line in lines if any(map(str.strip, line[1]))]
    data = [line for line in lines if not line[1][0].startswith("#")] or lines
    if not data:
        raise UserError(f"{path} is empty")
    width = Counter(len(cells) for _, cells in data[-_SAMPLE:][::-1]).most_common(1)[0][0]
    lines = _without_captions(_without_comments(path, lines, width))
    header = (
        tidy(pd.Series(lines[0][1], dtype="string")).tolist()
        if _is_header([cells for _, cells in lines[:_SAMPLE]])
        else []
    )
    if header:
        lines, header[0] = lines[1:], header[0].removeprefix("# ")
    if _starts_with_row_names(header, lines):
        header = ["", *header]
    if not lines:
        raise UserError(f"{path} has a header but no rows")
    named = max((index + 1 for index, name in enumerate(header) if name), default=width)
    for number, cells in lines:
        if len(cells) != named and (len(cells) < named or any(map(str.strip, cells[max(named, len(header)) :]))):
            raise UserError(f"{path}, line {number}: {len(cells)} cells, where the table has {named} columns")

    table = pd.DataFrame([cells for _, cells in lines], index=[number for number, _ in lines], dtype="string")
    if middle is not None:
        beyond = middle.iloc[:, max(named, len(header)) :].apply(tidy).ne("").any(axis=1)
        if beyond.any():
            raise UserError(
                f"{path}, line {beyond.idxmax()}: {middle.shape[1]} cells, where the table has {named} columns"
            )
        table = pd.concat([table[table.index < middle.index[0]], middle, table[table.index > middle.index[0]]])
    table = table.fillna("").apply(tidy)
    names = dict(enumerate(header))
    table = table[[index for index in table if names.get(index) or table[index].ne("").any()]]
    has_index = bool(header) and not names.get(table.columns[0])  # pandas and R save theirs with no name
    table.columns = [names.get(index) or f"column_{n}" for n, index in enumerate(table, 1)]
    if table.columns.has_duplicates:
        raise UserError(f"{path} has two columns named {table.columns[table.columns.duplicated()][0]!r}: rename one")
    if header:  # files that were joined end to end repeat it
        repeats = table[table.iloc[:, 0] == table.columns[0]].eq(table.columns.tolist()).all(axis=1)
        table = table.drop(repeats.index[repeats]) if repeats.any() else table
    table.attrs["index"] = table.columns[0] if has_index else None
    return table


def cell_error(column: pd.Series, line: int, problem: str) -> UserError:
    return UserError(f"line {line}, column {column.name!r}: {str(column[line])!r} {problem}")


def tidy(column: pd.Series) -> pd.Series:
    """Give one spelling to text that looks the same."""
    if not column.str.isascii().all():
        column = column.str.normalize("NFC").str.replace("\u00a0", " ")
    return column.str.strip()


def _without_comments(path: object, lines: list[Line], width: int) -> list[Line]:
    """Drop `#` lines, except one with the table's shape, which may be its header or begin with `#ff0000`."""
    plain = [cells for _, cells in lines if not cells[0].startswith("#")]
    numbers_first = bool(plain) and bool(_DATUM.fullmatch(plain[-1][0].strip()))
    has_header = bool(plain) and _is_header(plain[:_SAMPLE])
    kept: list[Line] = []
    for index, (number, cells) in enumerate(lines):
        if cells[0].startswith("#"):
            if cells[0] == "#" and len(cells) == width + 1:  # as numpy.savetxt writes a header
                cells = cells[1:]
            heads = not has_header and not kept and lines[index + 1 :][:1] and lines[index + 1][1][0][:1] != "#"
            is_row = re.fullmatch(SPREADSHEET_ERROR, cells[0]) or not (numbers_first or cells[0].startswith("# "))
            if len(cells) != width or _filled(cells) == 1 < width:
                continue
            if not (heads or is_row) and re.fullmatch(r"#\d+", cells[0]):
                raise UserError(
                    f"{path}, line {number}: {cells[0]!r} could start a comment or a row. Delete the line, or its #."
                )
            if not (heads or is_row):
                continue
        kept.append((number, cells))
    return kept


def _starts_with_row_names(header: list[str], lines: list[Line]) -> bool:
    """Whether the rows are numbered with no cell above the numbers, as R's `write.table` does."""
    rows = [cells for _, cells in lines[:_SAMPLE]]
    if not header or any(len(cells) != len(header) + 1 or not cells[0].isdecimal() for cells in rows):
        return False
    return len({cells[0] for cells in rows}) == len(rows) > 2 and any(cells[-1].strip() for cells in rows)


def _without_captions(lines: list[Line]) -> list[Line]:
    """Drop a title above the table and notes below it, which are text that fills far less than a row."""
    usual = sorted(_filled(cells) for _, cells in lines[:_SAMPLE])[min(len(lines), _SAMPLE) // 2]
    width = len(lines[len(lines) // 2][1])

    def caption(index: int) -> bool:
        cells = lines[index][1]
        text = not _DATUM.fullmatch(next(cell for cell in cells if cell.strip()).strip())
        return text and (_filled(cells) == 1 < usual or (_filled(cells) <= usual // 2 and len(cells) != width))

    first, last = 0, len(lines)
    while first < last - 1 and (caption(first) or _is_header_below(lines[first : first + _SAMPLE], width)):
        first += 1
    while first < last - 1 and caption(last - 1) and len(lines[last - 1][1][0].split()) > 1:
        last -= 1
    return lines[first:last]


def _is_header_below(lines: list[Line], width: int) -> bool:
    """Whether the first line is out of shape, or half empty, and one soon after it is a full header."""
    if len(lines[0][1]) == width and _filled(lines[0][1]) > width // 2:
        return False
    rows = [cells for _, cells in lines]
    return any(_filled(rows[n]) > width // 2 and _has_names(rows[n:]) for n in range(1, min(len(rows) - 1, 8)))


def _is_header(rows: list[list[str]]) -> bool:
    first = [cell.strip() for cell in rows[0]]
    if _has_names(rows) or _numbers_columns(first, rows[1:]):
        return True
    if any(map(_DATUM.fullmatch, first)):
        return _has_numbered_names(rows)
    # All is text, and names do not come again among their own values.
    return not any(cell and cell in column for cell, column in zip(first, zip(*rows[1:], strict=False), strict=False))


def _numbers_columns(first: list[str], rows: list[list[str]]) -> bool:
    """Whether a row numbers the columns, as pandas does, or as seeds do after a word such as `model`."""
    if len(first) > 2 and first == [str(n) for n in range(len(first))]:
        return first not in rows
    seeds, below = list(filter(None, first[1:])), [cell for row in rows for cell in row[1:] if cell.strip()]
    are_seeds = len(set(seeds)) == len(seeds) > 1 and all(map(str.isdecimal, seeds)) and not _DATUM.fullmatch(first[0])
    return are_seeds and sum(bool(re.search(r"\d[.,]\d", cell)) for cell in below) > 0.75 * len(below)


def _has_names(rows: list[list[str]]) -> bool:
    """Whether the first row has a word above a column of numbers or dates."""
    for name, *column in zip(*(row for row in rows if len(row) >= len(rows[0])), strict=False):
        filled = [cell.strip() for cell in column if cell.strip().casefold() not in MISSING]
        numeric = bool(filled) and sum(bool(_DATUM.fullmatch(cell)) for cell in filled) > 0.9 * len(filled)
        if numeric and name.strip().casefold() not in MISSING and not _DATUM.fullmatch(name.strip()):
            return True
    return False


def _has_numbered_names(rows: list[list[str]]) -> bool:
    """Whether the first row's numbers rise as years or wavelengths do, and its cells are unlike those below them."""
    columns = [
        (name.strip(), [cell.strip() for cell in rest]) for name, *rest in zip(*rows, strict=False) if name.strip()
    ]
    numbers = [_number(name) for name, _ in columns if _DATUM.fullmatch(name)]
    steps = np.diff(numbers)
    if len(rows) < 5 or not (np.all(steps > 0) or np.all(steps < 0)) or np.isnan(numbers).any():
        return False
    strangers = {name: _is_stranger(name, column) for name, column in columns}
    even = len(numbers) >= 2 and np.allclose(steps, steps[0]) and all(number % 1 == 0 for number in numbers)
    has_word = any(strange and not _DATUM.fullmatch(name) for name, strange in strangers.items())
    return bool((even and has_word) or (sum(strangers.values()) > max(1, len(strangers) / 2) and len(numbers) >= 2))


def _is_stranger(name: str, column: list[str]) -> bool:
    if not _DATUM.fullmatch(name):  # among a few labels, each of which comes again
        return name not in column and name.casefold() not in MISSING and min(Counter(column).values()) > 1
    values = np.array([_number(cell) for cell in column])
    values, own = values[~np.isnan(values)], _number(name)
    if not len(values):
        return True
    far = abs(own - np.median(values)) > 2 * np.ptp(values)
    return bool(far or (name.isdecimal() and np.mean(values % 1 != 0) > 0.9))


def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", cell) else np.nan


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
