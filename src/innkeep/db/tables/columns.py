"""The kinds of column that tables share. Times are Unix seconds."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Integer, MetaData, Text
from sqlalchemy.types import TypeEngine

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

Document = JSON(none_as_null=True)
Time: Double[float] = Double()


def seq() -> Column[int]:
    """The order of creation, which listings page by."""
    return Column("seq", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)


def required(name: str, kind: TypeEngine[Any] | type[TypeEngine[Any]] = Text, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def optional(name: str, kind: TypeEngine[Any] | type[TypeEngine[Any]] = Text, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=True, **options)


def belongs_to(name: str, parent: str, *, nullable: bool = False, **options: Any) -> Column[str]:
    """The row goes when its parent does, and cannot be written afterwards."""
    return Column(name, Text, ForeignKey(parent, ondelete="CASCADE"), nullable=nullable, **options)


def refers_to(name: str, other: str) -> Column[str]:
    """The row outlives what it refers to."""
    return Column(name, Text, ForeignKey(other, ondelete="SET NULL"), nullable=True, index=True)
