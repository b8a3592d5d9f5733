"""Read the cells of a file as people save it: delimited text, a workbook, Parquet, JSON Lines or ARFF."""

import json
import re
import zipfile
from pathlib import Path

import pandas as pd

from nofluke.data.tables.reading.delimited import delimited, text_of
from nofluke.data.tables.reading.layout import MISSING, SPREADSHEET_ERROR, Line, find_table, tidy
from nofluke.data.tables.reading.limits import MOST_BYTES, MOST_CELLS, MOST_COLUMNS, check_limit
from nofluke.errors import UserError, unknown

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_OTHER_FORMATS = """
.7z .arrow .avro .bz2 .db .doc .docx .dta .duckdb .feather .h5 .hdf5 .htm .html .joblib .json .mat .nc .npy .npz
.numbers .orc .pdf .pickle .pkl .pt .rar .rdata .rds .sas7bdat .sav .sqlite .tar .tgz .xml .xz .yaml .zip .zst
"""
_FORMATS = "delimited text, JSON Lines or ARFF, any of them gzipped, a workbook, or Parquet"


def read_cells(path: Path) -> pd.DataFrame:
    """Read a table's file, indexed by line number. Columns are text, unless the file itself has typed them."""
    if not path.is_file():
        raise UserError(f"there is no file {path}")
    check_limit(path, "bytes", path.stat().st_size, MOST_BYTES)
    suffix, typed_cells = Path(path.name.lower().removesuffix(".gz")).suffix, set[str]()
    if suffix in _OTHER_FORMATS.split():
        raise UserError(f"{path} is a {suffix} file, which nofluke does not read as a table. It reads {_FORMATS}.")
    if suffix in _TYPED_FORMATS:
        table = as_cells(_TYPED_FORMATS[suffix](path))
        if _TYPED_FORMATS[suffix] is _json_lines:  # which often quotes its numbers
            table.attrs["codes"] = []
        check_limit(path, "columns", table.shape[1], MOST_COLUMNS)
        return table
    if suffix in _WORKBOOKS:
        (lines, typed_cells), delimiter, middle = _workbook(path), "", None
    else:
        lines, delimiter, middle = delimited(path)
    check_limit(path, "columns", min((len(cells) for _, cells in lines[-3:]), default=0), MOST_COLUMNS)
    table = find_table(path, lines, middle)
    attrs = table.attrs
    table = table.apply(_with_typed_numbers, args=[typed_cells]) if typed_cells else table
    blank = [number for number, cells in lines if len(cells) > 1 and not any(cells)]
    blank = [number for number in blank if table.index[0] < number < table.index[-1]]
    table.attrs = attrs | {"delimiter": delimiter, "blank": blank[:10]}
    return table


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """A typed table, as `read_cells` would give it. Its `attrs` name the columns whose type makes them labels."""
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    table = (table.reset_index(named) if named else table).reset_index(drop=True).infer_objects()
    names = tidy(pd.Series(list(map(str, table.columns)), dtype="string")).tolist()
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"there are two columns named {twice[0]!r}: rename one")
    cells = pd.DataFrame(
        {name: _as_cell_column(column) for name, (_, column) in zip(names, table.items(), strict=True)}
    )
    cells = cells.set_axis(cells.index + 1)
    categories = [
        name for name, dtype in zip(names, table.dtypes, strict=True) if isinstance(dtype, pd.CategoricalDtype)
    ]
    cells.attrs = {"categories": categories, "codes": [name for name in names if _are_digits(cells[name])]}
    return cells


def _are_digits(column: pd.Series) -> bool:
    """Whether a column of text holds digits, as postcodes do.

    Any reader would have made numbers of these, so they were kept as text on purpose.
    """
    cells = column[column != ""] if column.dtype.kind == "O" else column[:0]
    return bool(len(cells) and cells.str.fullmatch(r"[-+]?(\d*\.)?\d+").all())


def _as_cell_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind == "f":
        return column.astype("string").fillna("").str.removesuffix(".0")
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if column.dtype == object and pd.api.types.infer_dtype(column) == "decimal":
        return column.astype(float)
    if column.dtype == object:
        column = column.map(lambda cell: cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell)
    return column if column.dtype.kind in "iufM" else tidy(column.astype("string").fillna(""))


def find_column(table: pd.DataFrame, name: str) -> str:
    """Find a column by its name, in any letter case, or by its index: 0 is the first and -1 the last."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if plain_name(column) == plain_name(name)]
    if len(alike) == 1:
        return alike[0]
    if re.fullmatch(r"-?\d+", name) and -table.shape[1] <= int(name) < table.shape[1]:
        return table.columns[int(name)]
    raise unknown("column", name, table.columns)


def plain_name(name: str) -> str:
    """Normalise a column's name, so that it is the same whether pandas read the header or we did."""
    name = name.strip().casefold().removeprefix("# ")
    return re.sub(r"^unnamed: (\d+)$", lambda found: f"column_{int(found[1]) + 1}", name)


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        about = pyarrow.parquet.read_metadata(path)
        check_limit(path, "columns", about.num_columns, MOST_COLUMNS)
        check_limit(path, "cells", about.num_rows * about.num_columns, MOST_CELLS)
        table, schema = pd.read_parquet(path), about.schema.to_arrow_schema().pandas_metadata or {"columns": []}
        # Arrow brings only text back as categories.
        declared = {column["name"] for column in schema["columns"] if column["pandas_type"] == "categorical"}
        return table.astype({name: "category" for name in table if name in declared})
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None


def _json_lines(path: Path) -> pd.DataFrame:
    try:
        # A long identifier stays text, since a null beside it would turn it into a float.
        decoder = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 16 else digits)
        return pd.json_normalize([decoder.decode(line) for line in text_of(path).split("\n") if line.strip()])
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read as JSON Lines, with one object on each line: {error}") from None


def _arff(path: Path) -> pd.DataFrame:
    import arff

    text = re.sub(r"(?im)^(@attribute\s+('.*?'|\S+)\s+)date\b.*", r"\1string", text_of(path))  # which it lacks
    try:
        found = arff.loads(text)
    except arff.ArffException as error:
        raise UserError(f"{path} cannot be read as ARFF: {error}") from None
    table = pd.DataFrame(found["data"], columns=[name for name, _ in found["attributes"]])
    return table.astype({name: "category" for name, kind in found["attributes"] if isinstance(kind, list)})


_TYPED_FORMATS = {".parquet": _parquet, ".pq": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines, ".arff": _arff}


def _with_typed_numbers(column: pd.Series, typed_cells: set[str]) -> pd.Series:
    """Convert a column that a workbook holds as numbers, whose decimal mark is then not in doubt."""
    typed = column.isin(typed_cells)
    if typed.any() and (typed | column.str.lower().isin(MISSING) | column.str.fullmatch(SPREADSHEET_ERROR)).all():
        return column.where(typed).astype(float)
    return column.mask(typed & column.str.fullmatch(r"-?\d+\.\d{3}"), column + "0")


def _workbook(path: Path) -> tuple[list[Line], set[str]]:
    """Read a workbook's lines, and the spellings of the cells that hold numbers as opposed to text."""
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_limit(path, "bytes unpacked", sum(member.file_size for member in archive.infolist()), 2 * MOST_BYTES)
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
    check_limit(path, "cells", sheet.height * sheet.width, MOST_CELLS)
    rows = sheet.to_python()
    numbers = {cell: str(cell).removesuffix(".0") for row in rows for cell in row if type(cell) in (int, float)}
    spelt = ([numbers[cell] if type(cell) in (int, float) else str(cell) for cell in row] for row in rows)
    return list(enumerate(spelt, sheet.start[0] + 1 if sheet.start else 1)), set(numbers.values())
