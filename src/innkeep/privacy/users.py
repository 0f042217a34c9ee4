"""Finding users, and what is held about one. Nothing here stores a user."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import func, select

from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row
from innkeep.db.tables.identity import callers, subjects
from innkeep.errors import Invalid, NotFound
from innkeep.identity import Actor, Role, Subject
from innkeep.identity.callers import find_id
from innkeep.identity.subjects import USER_HEADER, by_id, check_user_name, find, stranger
from innkeep.privacy import holdings
from innkeep.privacy.holdings import HOLDINGS
from innkeep.settings import Settings
from innkeep.wire import Id, Json, Text

_USERS = select(subjects, callers.c.name.label("caller")).join(callers)


class Naming(BaseModel):
    """How an admin names a subject: by `id`, or by `caller` and `user`. A `user` of null is the caller itself."""

    model_config = ConfigDict(extra="forbid")

    id: Id | None = None
    caller: Text | None = Field(None, min_length=1, max_length=4096)
    user: Id | None = None

    @model_validator(mode="after")
    def _names_one_subject(self) -> Self:
        # A forgotten `user` must not stand for the caller, whose shared sessions hold everyone's files.
        by_name = self.caller is not None and "user" in self.model_fields_set
        if self.model_fields_set and not (self.model_fields_set == {"id"} if self.id else by_name):
            raise ValueError(f"an admin gives `caller` and `user`, or only `id`; anyone else sends {USER_HEADER}")
        return self


class UserListing(Paging):
    search: Text | None = Field(None, max_length=256)
    """Part of the user's name, in any letter case."""
    user: Id | None = None
    """The user's whole name."""
    caller: Text | None = None
    id: list[Id] = Field([], max_length=100)
    """Repeat it to look up several users."""


class Window(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    after: int = Field(0, ge=0, lt=1 << 31)
    """The `last_id` of the page before."""


def meant(db: Connection, actor: Actor, naming: Naming | None) -> Subject:
    """The subject that a request to erase or export is about. One that is not stored is a stranger."""
    if naming is None or not naming.model_fields_set:
        if actor.subject.user is None and (actor.is_service or actor.caller.may(Role.ADMIN)):
            raise Invalid(
                f"Name the user: a delegating caller sends {USER_HEADER}; an admin, `caller` and `user` in the body.",
                code="user_identity_required",
                param=USER_HEADER,
            )
        return actor.subject
    actor.require_admin()
    if naming.id:
        return by_id(db, naming.id) or stranger("", None)
    if naming.user is not None:
        check_user_name(naming.user, "user")
    if (caller_id := find_id(db, naming.caller or "")) is None:
        raise NotFound("No caller has this name. `innkeep keys list` shows the names.", param="caller")
    return find(db, caller_id, naming.user) or stranger(caller_id, naming.user)


def page(db: Connection, listing: UserListing) -> Page[Json]:
    query = _USERS
    if listing.search:
        query = query.where(subjects.c.user_name.icontains(listing.search, autoescape=True))
    if listing.user:
        query = query.where(subjects.c.user_name == listing.user)
    if listing.id:
        query = query.where(subjects.c.id.in_(listing.id))
    if listing.caller:
        query = query.where(callers.c.name == listing.caller)
    return read_page(db, query, listing, cursor=subjects.c.id, listing="users", build=_to_wire)


def get(db: Connection, subject_id: str) -> Json:
    if row := db.execute(_USERS.where(subjects.c.id == subject_id)).first():
        return _to_wire(row)
    raise missing()


def missing() -> NotFound:
    return NotFound("Nothing is held about this user, who was erased or has never been here.", code="user_not_found")


def inventory(db: Connection, subject_id: str, settings: Settings) -> Json:
    user, counts, held = get(db, subject_id), holdings.count(db, subject_id), []
    for holding in HOLDINGS:
        expiry, soonest = holding.expires_at(settings), None
        if expiry is not None and counts[holding.kind]:
            soonest = db.scalar(select(func.min(expiry)).where(holding.owned_by(subject_id)))
        terms = {"readers": holding.readers, "lifetime": holding.lifetime, "next_expiry": soonest and int(soonest)}
        held.append({"kind": holding.kind, "count": counts[holding.kind], **terms})
    return {**user, "holdings": held}


def rows(db: Connection, subject_id: str, kind: str, window: Window, settings: Settings) -> Page[Json]:
    get(db, subject_id)
    if (holding := next((each for each in HOLDINGS if each.kind == kind), None)) is None:
        raise NotFound(f"There is no such kind. The kinds are {', '.join(each.kind for each in HOLDINGS)}.")
    found = db.execute(holding.rows(subject_id, settings).offset(window.after).limit(window.limit + 1)).all()
    if not (shown := [row._asdict() for row in found[: window.limit]]):
        return Page([], None, None, False)
    return Page(shown, str(window.after + 1), str(window.after + len(shown)), len(found) > len(shown))


def _to_wire(row: Row) -> Json:
    names = {"caller": row.caller, "user": row.user_name or None}
    return {"object": "user", "id": row.id, **names, "created_at": int(row.created_at)}
