"""A study's generated data: a file of arrays for each replicate, and any table that they share."""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from nofluke.config.training import DataConfig
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata
from nofluke.data.shared_arrays import MOST_COPIED, mapped
from nofluke.engine.datasets import DataRecord, Dataset
from nofluke.engine.encoding import FORMAT, encode_arrays
from nofluke.errors import UserError
from nofluke.project.storage.files import digest, open_arrays, read_versioned, write_text
from nofluke.project.storage.migrations import upgraded_data

_INPUTS = "inputs.safetensors"


class StoredDataset(Dataset):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = DataRecord.model_validate(upgraded_data(read_versioned(folder / "about.json")))
        self._verified: dict[str, tuple[int, int]] = {}  # each file's stamp when its values were last hashed

    @classmethod
    def write(
        cls,
        folder: Path,
        config: DataConfig,
        metadata: TaskMetadata,
        replicates: Iterable[Splits],
        table: Any,
        notes: Sequence[str] = (),
    ) -> None:
        folder.mkdir()
        if isinstance(table, np.ndarray):
            safetensors.numpy.save_file({"inputs": np.ascontiguousarray(table)}, folder / _INPUTS)  # with no copy
            (folder / _INPUTS).chmod(folder.stat().st_mode & 0o666)  # as the umask says, which it ignores
        elif table is not None:
            table.to_parquet(folder / "table.parquet", index=False)

        def keep(replicate: int, splits: Splits) -> None:
            arrays = {f"{name}/{part}": array for name, rows in splits.items() for part, array in rows.arrays().items()}
            _file(folder, replicate).write_bytes(encode_arrays(arrays))

        about = DataRecord.of(config, metadata, replicates, keep)
        about.digests, about.notes = _digests(folder, config.replicates), list(notes)
        write_text(folder / "about.json", about.model_dump_json(indent=1))

    def splits(self, replicate: int) -> Splits:
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        file = _file(self.folder, replicate)
        with open_arrays(file) as stored:
            for key in sorted(stored.keys()):
                name, part = key.split("/")
                parts[name][part] = stored.get_tensor(key)
        if self._verified and self._verified.get(file.name) != _stamp(file):
            self.verify()
        return {name: Rows(**arrays) for name, arrays in parts.items()}

    @cached_property
    def table(self) -> Any:
        table = _read_table(self.folder)
        return table if table is None or isinstance(table, np.ndarray) else table.to_pandas()

    def verify(self) -> None:
        """The values are hashed again only if a file has been touched since the last call."""
        stamps = {file.name: _stamp(file) for file in self.folder.iterdir()}
        if (
            stamps != self._verified
            and _digests(self.folder, len(self.about.digests), self.about.format) != self.about.digests
        ):
            raise UserError(f"{self.folder} changed after it was generated: `nofluke run` makes it again")
        self._verified = stamps


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_ctime_ns


def _file(folder: Path, replicate: int) -> Path:
    return folder / f"replicate_{replicate}.safetensors"


def _read_table(folder: Path) -> Any:
    if (folder / _INPUTS).is_file():
        return _read_inputs(folder / _INPUTS)
    if not (folder / "table.parquet").is_file():
        return None
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_table(folder / "table.parquet")
    except pyarrow.ArrowException:
        raise UserError(f"{folder} changed after it was generated: `nofluke run` makes it again") from None


def _read_inputs(file: Path) -> Array:
    """A large array is mapped, so that all processes share it. Windows could not replace the file meanwhile."""
    with open_arrays(file) as stored:
        inputs = stored.get_slice("inputs")
        shape = tuple(inputs.get_shape())
        if prod(shape) <= MOST_COPIED or sys.platform == "win32":
            return stored.get_tensor("inputs")
        dtype = inputs[:1].dtype
    return mapped(str(file), dtype, file.stat().st_size - prod(shape) * dtype.itemsize, shape)  # it is the only one


def _digests(folder: Path, replicates: int, stored_format: int = FORMAT) -> list[str]:
    """Hash each replicate's values, since a file's bytes also depend on the libraries that wrote it."""
    if stored_format == 1:
        table_file = [file for file in [folder / "table.parquet"] if file.is_file()]
        return [digest([_file(folder, replicate), *table_file]) for replicate in range(replicates)]
    shared, digests = _table_values(_read_table(folder)), []
    for replicate in range(replicates):
        total = shared.copy()
        with open_arrays(_file(folder, replicate)) as stored:
            for name in sorted(stored.keys()):
                values = stored.get_tensor(name)
                total.update(repr((name, values.dtype.name, values.shape)).encode() + values.tobytes())
        digests.append(total.hexdigest()[:16])
    return digests


def _table_values(table: Any) -> Any:
    total = hashlib.sha256()
    if isinstance(table, np.ndarray):
        total.update(repr((table.dtype.name, table.shape)).encode())
        total.update(table.data)
        return total
    for name in table.column_names if table is not None else []:
        values = table[name].to_numpy()
        if values.dtype.kind == "O":
            content = json.dumps(values.tolist()).encode()
        elif values.dtype.kind == "M":
            content = values.astype("datetime64[us]").tobytes()
        else:
            content = (
                np.where(np.isnan(values), np.nan, values).tobytes() if values.dtype.kind == "f" else values.tobytes()
            )
        total.update(json.dumps(name).encode() + content)
    return total
