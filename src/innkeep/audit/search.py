"""Finding events."""

from pydantic import FiniteFloat
from sqlalchemy import select

from innkeep.audit.events import Kind
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row
from innkeep.db.tables.identity import callers
from innkeep.db.tables.privacy import audit_events
from innkeep.wire import Id, Json


class Search(Paging):
    kind: Kind | None = None
    caller: Id | None = None
    """A name or an id."""
    user_id: Id | None = None
    """Matches what was done for this user, and what others were refused of this user's."""
    agent: Id | None = None
    action: Id | None = None
    resource: Id | None = None
    since: FiniteFloat | None = None
    until: FiniteFloat | None = None


def page(db: Connection, search: Search) -> Page[Json]:
    event = audit_events.c
    query = select(audit_events, callers.c.name.label("caller")).outerjoin(callers, callers.c.id == event.caller_id)
    for name, wanted in search.model_dump(include={"kind", "agent", "action", "resource"}, exclude_none=True).items():
        query = query.where(event[name] == str(wanted))
    if search.caller:
        named = db.scalar(select(callers.c.id).where(callers.c.name == search.caller))
        query = query.where(event.caller_id == (named or search.caller))
    if search.user_id:
        query = query.where((event.user_id == search.user_id) | (event.owner_id == search.user_id))
    if search.since is not None:
        query = query.where(event.last_at >= search.since)
    if search.until is not None:
        query = query.where(event.first_at <= search.until)
    return read_page(db, query, search, cursor=event.id, listing="audit", build=_to_wire)


def _to_wire(row: Row) -> Json:
    fields = {name: value for name, value in row._asdict().items() if name != "seq"}
    if "#" in (row.caller or ""):  # an unmapped principal is a person, and its caller is named after it
        fields["caller"] = None
    return {"object": "audit.event", **fields, "first_at": int(row.first_at), "last_at": int(row.last_at)}
