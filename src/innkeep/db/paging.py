"""Foundry's cursor paging, over any table with a `seq` column."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection

from innkeep.db import page_ends
from innkeep.db.rows import Query, Row
from innkeep.errors import Invalid
from innkeep.wire import Json, Text

T = TypeVar("T")


class Paging(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"
    after: Text | None = None
    before: Text | None = None


@dataclass(frozen=True)
class Page(Generic[T]):
    data: Sequence[T]
    first_id: str | None
    last_id: str | None
    has_more: bool

    def to_wire(self, render: Callable[[T], Json], key: str = "data") -> Json:
        cursors = {"first_id": self.first_id, "last_id": self.last_id, "has_more": self.has_more}
        return {"object": "list", key: [render(entry) for entry in self.data], **cursors}


def read_page(
    db: Connection,
    query: Query,
    paging: Paging,
    *,
    cursor: ColumnElement[str],
    listing: Hashable,
    build: Callable[[Row], T],
) -> Page[T]:
    """One page of `query`, which selects `seq` and `cursor`. `listing` tells this listing from others of its table."""
    seq = query.selected_columns.seq

    def position(row_id: str, param: str) -> int:
        found: int | None = db.scalar(query.with_only_columns(seq).where(cursor == row_id).limit(1))
        found = found or page_ends.recall(db, (cursor, listing, row_id))
        if found is None:
            raise Invalid(f"`{param}` names nothing in this listing. Start again without it.", param=param)
        return found

    ascending, window = paging.order == "asc", query
    if paging.after:
        start = position(paging.after, "after")
        window = window.where(seq > start if ascending else seq < start)
    if paging.before:
        end = position(paging.before, "before")
        window = window.where(seq < end if ascending else seq > end)
    backwards = bool(paging.before and not paging.after)
    found = db.execute(window.order_by(seq if ascending != backwards else seq.desc()).limit(paging.limit + 1)).all()
    rows = found[: paging.limit][:: -1 if backwards else 1]
    if not rows:
        return Page([], None, None, False)
    first_id, last_id = rows[0]._mapping[cursor], rows[-1]._mapping[cursor]
    page_ends.remember(db, (cursor, listing, last_id), rows[-1].seq)
    return Page([build(row) for row in rows], first_id, last_id, len(found) > paging.limit)
