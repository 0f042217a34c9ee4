"""How many bytes an owner has in the database. It follows the holdings, so a new table is counted by default."""

from functools import cache
from typing import Any

from sqlalchemy import JSON, BindParameter, Column, ColumnElement, LargeBinary, Text, bindparam, cast, func, select

from innkeep.db import Connection
from innkeep.db.odometer import ROW_BYTES
from innkeep.db.statement import Statement
from innkeep.db.tables.state import state_items, state_stores
from innkeep.privacy.holdings import HOLDINGS


def of(db: Connection, owner_id: str) -> int:
    """The owner is a subject, or else an agent, whose shared state stores are no subject's. This reads every row."""
    return int(sum(size or 0 for size in _statement(db.dialect.name).all(db, owner_id=owner_id)[0]))


@cache
def _statement(dialect: str) -> Statement:
    def length(column: Column[Any]) -> ColumnElement[int]:
        if dialect == "sqlite":
            return func.length(cast(column, LargeBinary))
        return func.octet_length(cast(column, Text) if isinstance(column.type, JSON) else column)

    owner: BindParameter[str] = bindparam("owner_id")
    shared = (state_stores.c.agent_id == owner) & state_stores.c.subject_id.is_(None)
    sums: list[ColumnElement[Any]] = []
    for table, owned in (
        *((holding.table, holding.owned_by(owner)) for holding in HOLDINGS),
        (state_stores, shared),
        (state_items, state_items.c.store_id.in_(select(state_stores.c.id).where(shared))),
    ):
        sized = [func.coalesce(length(each), 0) for each in table.c if isinstance(each.type, Text | JSON | LargeBinary)]
        sums.append(select(func.sum(sum(sized, ROW_BYTES))).where(owned).scalar_subquery().label(f"sum_{len(sums)}"))
    return Statement(select(*sums))
