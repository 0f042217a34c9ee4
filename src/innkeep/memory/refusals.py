"""The record of what admission turned away: when, from whom and why, and never what."""

import time
from collections.abc import Iterable

from sqlalchemy import select

from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.tables.memory import memory_refusals
from innkeep.ids import new_id
from innkeep.memory.access import Scope
from innkeep.wire import Json


def record(db: Connection, scope: Scope, writer: str, reasons: Iterable[str], update_id: str | None = None) -> None:
    shared = {"scope_id": scope.id, "writer": writer, "update_id": update_id, "created_at": time.time()}
    if rows := [{"id": new_id("refusal"), "reason": reason, **shared} for reason in reasons]:
        db.execute(memory_refusals.insert(), rows)


def page(db: Connection, scope: Scope, paging: Paging) -> Page[Json]:
    return read_page(
        db,
        select(memory_refusals).where(memory_refusals.c.scope_id.in_(scope.ids)),
        paging,
        cursor=memory_refusals.c.id,
        listing=scope.id,
        build=lambda row: {
            "id": row.id,
            "reason": row.reason,
            "writer": row.writer,
            "update_id": row.update_id,
            "created_at": int(row.created_at),
        },
    )
