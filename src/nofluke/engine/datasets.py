"""A study's rows, for every replicate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel

from nofluke.config.training import DataConfig
from nofluke.data.no_data import NO_DATA
from nofluke.data.overlap import Survey
from nofluke.data.rows import Splits, TaskMetadata
from nofluke.engine.encoding import FORMAT


class DataRecord(BaseModel):
    format: int = FORMAT
    data_config: DataConfig
    metadata: TaskMetadata
    digests: list[str]  # of each replicate's rows, which say whether two results may be paired
    test_share: float
    seen_share: float = 0.0  # of the test rows, those whose inputs are also among the training rows
    notes: list[str] = []

    @classmethod
    def of(
        cls,
        config: DataConfig,
        metadata: TaskMetadata,
        replicates: Iterable[Splits],
        keep: Callable[[int, Splits], None],
    ) -> DataRecord:
        """Look over each replicate's rows, and pass them on to `keep`."""
        if config.task == NO_DATA:
            for replicate, splits in enumerate(replicates):
                keep(replicate, splits)
            return cls(data_config=config, metadata=metadata, digests=[], test_share=0.0)
        shares, survey = [], Survey()
        for replicate, splits in enumerate(survey.checked(replicates)):
            keep(replicate, splits)
            shares.append(len(splits["test"]) / (len(splits["test"]) + len(splits["train"])))
        return cls(
            data_config=config,
            metadata=metadata.model_copy(update={"design": "fixed"}) if survey.has_one_test_set else metadata,
            digests=[],
            test_share=sum(shares) / len(shares),
            seen_share=survey.seen_share,
        )


class Dataset(ABC):
    """Every replicate's rows, in files or in memory."""

    about: DataRecord
    table: Any  # the DataFrame or array that their inputs are row numbers in, if any

    @abstractmethod
    def splits(self, replicate: int) -> Splits: ...

    @property
    def metadata(self) -> TaskMetadata:
        return self.about.metadata
