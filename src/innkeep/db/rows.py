"""From rows to the records that the rest of the server handles."""

from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

import sqlalchemy

Record = TypeVar("Record")

Row = sqlalchemy.Row[*tuple[Any, ...]]
Query = sqlalchemy.Select[*tuple[Any, ...]]


def as_record(kind: type[Record], row: Row) -> Record:
    """A dataclass, filled from the columns that have its fields' names."""
    columns = row._mapping
    return kind(**{name: columns[name] for name in _field_names(kind)})  # type: ignore[arg-type]


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]
