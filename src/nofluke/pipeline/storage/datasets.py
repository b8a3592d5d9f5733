"""A study's generated data: a file of arrays for each replicate, and any table that they share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from nofluke.config.recipe import DataConfig
from nofluke.data.rows import Rows, Splits, TaskMetadata
from nofluke.errors import UserError
from nofluke.pipeline.storage.files import FORMAT, digest, encode_arrays, open_arrays, read_versioned, write_text
from nofluke.pipeline.storage.migrations import upgraded_data


class DataRecord(BaseModel):
    format: int = FORMAT
    data_config: DataConfig
    metadata: TaskMetadata
    digests: list[str]  # of each replicate's rows, which say whether two results may be paired
    test_share: float


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = DataRecord.model_validate(upgraded_data(read_versioned(folder / "about.json")))
        self.metadata = self.about.metadata

    @classmethod
    def write(
        cls, folder: Path, config: DataConfig, metadata: TaskMetadata, replicates: Iterable[Splits], table: Any
    ) -> None:
        folder.mkdir()
        if table is not None:
            table.to_parquet(folder / "table.parquet", index=False)
        shares = []
        for replicate, splits in enumerate(replicates):
            arrays = {f"{name}/{part}": array for name, rows in splits.items() for part, array in rows.arrays().items()}
            _file(folder, replicate).write_bytes(encode_arrays(arrays))
            shares.append(len(splits["test"]) / (len(splits["test"]) + len(splits["train"])))
        about = DataRecord(
            data_config=config,
            metadata=metadata,
            digests=_digests(folder, len(shares)),
            test_share=sum(shares) / len(shares),
        )
        write_text(folder / "about.json", about.model_dump_json(indent=1))

    def splits(self, replicate: int) -> Splits:
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        with open_arrays(_file(self.folder, replicate)) as stored:
            for key in sorted(stored.keys()):
                name, part = key.split("/")
                parts[name][part] = stored.get_tensor(key)
        return {name: Rows(**arrays) for name, arrays in parts.items()}

    @cached_property
    def table(self) -> Any:
        if not (self.folder / "table.parquet").is_file():
            return None
        import pandas as pd

        return pd.read_parquet(self.folder / "table.parquet")

    def verify(self) -> None:
        if _digests(self.folder, len(self.about.digests)) != self.about.digests:
            raise UserError(f"{self.folder} changed after it was generated: `nofluke run` makes it again")


def attach(splits: Splits, table: Any) -> Splits:
    """Give each set its own rows of a shared table."""
    if table is None:
        return splits
    return {
        name: replace(rows, inputs=np.arange(len(rows)), table=table.take(rows.inputs)) for name, rows in splits.items()
    }


def _file(folder: Path, replicate: int) -> Path:
    return folder / f"replicate_{replicate}.safetensors"


def _digests(folder: Path, replicates: int) -> list[str]:
    table = [file for file in [folder / "table.parquet"] if file.is_file()]
    return [digest([_file(folder, replicate), *table]) for replicate in range(replicates)]
