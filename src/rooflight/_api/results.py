"""What the report of one trace and the report of a job have in common."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import polars as pl

from rooflight._api.display import Displayed
from rooflight.core.files import StrPath
from rooflight.core.forks import require_working_polars
from rooflight.core.schemas.job import JobDocument
from rooflight.core.schemas.report import ReportDocument
from rooflight.report.export import export_tables
from rooflight.report.trace import tables

Document = TypeVar("Document", ReportDocument, JobDocument)


class BaseReport(Displayed, Generic[Document]):
    # The properties that `export` writes.
    _TABLES: ClassVar[tuple[str, ...]]
    _inputs: tuple[StrPath, ...]

    @cached_property
    def _document(self) -> Document:
        return self._build_document()

    @abstractmethod
    def _build_document(self) -> Document: ...

    def to_dict(self) -> dict[str, Any]:
        """What `rooflight report --json` writes."""
        return dict(copy.deepcopy(self._document))

    @property
    def verdict(self) -> str:
        return self._document["verdict"]

    @property
    def warnings(self) -> list[str]:
        return list(self._document["warnings"])

    @property
    def findings(self) -> pl.DataFrame:
        """Largest saving first."""
        return tables.findings_table(self._document)

    @property
    def budget(self) -> pl.DataFrame:
        """The window by cause; for a job, as a mean over the ranks."""
        require_working_polars()
        return tables.budget_table(self._document)

    def export(
        self, path: StrPath, *, format: str = "csv", progress: Callable[[float], None] | None = None
    ) -> list[Path]:
        """Write the tables to a folder (as `csv` or `parquet`) or to an .xlsx workbook.

        `progress` is called with the share of a workbook that has been written.
        """
        require_working_polars()
        frames = {name: getattr(self, name) for name in self._TABLES}
        return export_tables(frames, path, format, self._inputs, progress)
