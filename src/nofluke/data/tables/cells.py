"""Read the cells of a file as people save it: delimited text, a workbook or Parquet."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import pandas as pd

from nofluke.data.tables.layout import Line, find_table
from nofluke.errors import UserError, unknown

MOST_BYTES = 256 * 2**20
MOST_CELLS = 20_000_000
MOST_COLUMNS = 2_000

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_DELIMITERS = ["\t", ";", ",", "|", " "]
_SAMPLE = 200


def read_cells(path: Path) -> pd.DataFrame:
    """Indexed by line number. Columns are text, except those that a Parquet file has typed."""
    if not path.is_file():
        raise UserError(f"there is no file {path}")
    _check_size(path, "bytes", path.stat().st_size, MOST_BYTES)
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path)
    if path.suffix.lower() in _WORKBOOKS:
        lines, delimiter = _workbook(path), ""
    else:
        lines, delimiter = _delimited(path)
    _check_size(path, "columns", min((len(cells) for _, cells in lines[-3:]), default=0), MOST_COLUMNS)
    table = find_table(path, lines)
    blank = [number for number, cells in lines if len(cells) > 1 and not any(cells)]
    table.attrs |= {"delimiter": delimiter, "blank": [n for n in blank if table.index[0] < n < table.index[-1]][:10]}
    return table


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """A typed table, as `read_cells` would give it."""
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
    table.index += 1
    return table.apply(lambda column: column if column.dtype.kind in "iufM" else column.astype("string").fillna(""))


def find_column(table: pd.DataFrame, name: str) -> str:
    """By its name, in any letter case, or by its place: 0 is the first and -1 the last."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if column.casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    if re.fullmatch(r"-?\d+", name) and -table.shape[1] <= int(name) < table.shape[1]:
        return table.columns[int(name)]
    raise unknown("column", name, table.columns)


def _check_size(path: Path, unit: str, size: int, most: int) -> None:
    if size > most:
        raise UserError(f"{path} has {size:,} {unit}, which is over the limit of {most:,}")


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        about = pyarrow.parquet.read_metadata(path)
        _check_size(path, "columns", about.num_columns, MOST_COLUMNS)
        _check_size(path, "cells", about.num_rows * about.num_columns, MOST_CELLS)
        table = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    return as_cells(table)


def _workbook(path: Path) -> list[Line]:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _check_size(path, "bytes unpacked", sum(each.file_size for each in archive.infolist()), 2 * MOST_BYTES)
    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {
            name: sheet
            for name in book.sheet_names
            if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height
        }
    except CalamineError as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}") from None
    tables = {name: sheet for name, sheet in sheets.items() if sheet.width > 1 and sheet.height > 1} or sheets
    if len(tables) != 1:
        raise UserError(f"{path} has {len(tables)} sheets with a table ({', '.join(tables)}): keep just one")
    [sheet] = tables.values()
    _check_size(path, "cells", sheet.height * sheet.width, MOST_CELLS)
    rows = enumerate(sheet.to_python(), sheet.start[0] + 1 if sheet.start else 1)
    return [
        (n, [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]) for n, row in rows
    ]


def _delimited(path: Path) -> tuple[list[Line], str]:
    readings = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    decoded = min(readings, key=lambda each: each.encoding != "utf_8", default=None)  # it is never valid by chance
    text = str(decoded or "")
    if decoded is None or "\0" in text:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252, a workbook, or named .parquet")
    head = "".join(line for line in islice(io.StringIO(text[: 2**20], None), _SAMPLE) if not line.startswith("# "))
    dialect = clevercsv.Detector().detect(head, delimiters=_DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or (";" if re.search(r"\d,\d", head) else ",")  # or a single column
    _check_size(path, "cells", text.count(delimiter) if delimiter != " " else len(text) // 16, MOST_CELLS)
    try:
        return list(_lines(text, delimiter)), delimiter
    except csv.Error as error:
        raise UserError(f"{path} has a quotation mark that is never closed, or a huge cell: {error}") from None


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    source = io.StringIO(text, None)
    # A quotation mark in a comment must not open a cell.
    lines = (line.replace('"', "") if line.startswith("#") and line.count('"') % 2 else line for line in source)
    aligned = (line.expandtabs().strip() + "\n" for line in lines)
    reader = csv.reader(aligned if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)
