"""Read a text file's lines, and split them at whichever delimiter they have."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import pandas as pd
import pyarrow
import pyarrow.csv

from nofluke.data.tables.reading.layout import Line
from nofluke.data.tables.reading.limits import MOST_BYTES, MOST_CELLS, check_limit
from nofluke.errors import UserError

_DELIMITERS = ["\t", ";", ",", "|", " "]
_SAMPLE = 200
_AT_EACH_END = 2**18  # characters


def text_of(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}") from None
    check_limit(path, "bytes or more unpacked", len(content), MOST_BYTES)
    readings = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    decoded = min(
        readings, key=lambda reading: reading.encoding != "utf_8", default=None
    )  # it is never valid by chance
    text = str(decoded or "")
    if decoded is None or "\0" in text:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252, a workbook, or named .parquet")
    return text


def delimited(path: Path) -> tuple[list[Line], str, pd.DataFrame | None]:
    """Return a file's lines and their delimiter, and for a long file perhaps its middle as columns."""
    text = text_of(path)
    head = "".join(line for line in islice(io.StringIO(text[: 2**20], None), _SAMPLE) if not line.startswith("# "))
    dialect = clevercsv.Detector().detect(head, delimiters=_DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or (";" if re.search(r"\d,\d", head) else ",")  # or a single column
    check_limit(path, "cells", text.count(delimiter) if delimiter != " " else len(text) // 16, MOST_CELLS)
    try:
        return _with_plain_middle(text, delimiter) or (list(_lines(text, delimiter)), delimiter, None)
    except csv.Error as error:
        raise UserError(f"{path} has a quotation mark that is never closed, or a huge cell: {error}") from None


def _with_plain_middle(text: str, delimiter: str) -> tuple[list[Line], str, pd.DataFrame] | None:
    """Read a long file's middle with Arrow, which is ten times as fast, if it is all plain rows.

    Titles and notes lie at the ends.
    """
    start, end = text.find("\n", _AT_EACH_END) + 1, text.rfind("\n", 0, -_AT_EACH_END) + 1
    middle = text[start:end]
    if (
        not 0 < start < end
        or delimiter == " "
        or '"' in middle
        or "\n#" in text[start - 1 : end]
        or text[:start].count('"') % 2
    ):
        return None
    head, tail = (list(_lines(part, delimiter)) for part in (text[:start], text[end:]))
    names = [str(index) for index in range(len(head[-1][1]))]
    try:
        rows = pyarrow.csv.read_csv(
            pyarrow.BufferReader(middle.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        )
    except pyarrow.ArrowInvalid:
        return None
    columns = pd.DataFrame({index: pd.array(column, dtype="string") for index, column in enumerate(rows.columns)})
    columns.index += head[-1][0] + 1
    unnamed = columns[columns[0].str.strip() == ""]
    blank = any(not "".join(row).strip() for row in unnamed.itertuples(index=False))
    if (
        blank
        or min(len(head), len(tail)) < _SAMPLE
        or any(len(cells) != len(names) for _, cells in head[-_SAMPLE // 2 :])
    ):
        return None
    return [*head, *((columns.index[-1] + number, cells) for number, cells in tail)], delimiter, columns


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    source = io.StringIO(text, None)
    # A quotation mark in a comment must not open a cell.
    lines = (line.replace('"', "") if line.startswith("#") and line.count('"') % 2 else line for line in source)
    aligned = (line.expandtabs().strip() + "\n" for line in lines)
    reader = csv.reader(aligned if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)
