"""Whose memories a request means, and whether it may have them. Every route to a memory passes through here."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from sqlalchemy import Table, bindparam, select

from innkeep.db import Connection
from innkeep.db.tables.identity import callers
from innkeep.db.tables.memory import memories, memory_scopes, memory_stores
from innkeep.errors import Forbidden, Invalid, NotFound
from innkeep.identity import Actor, Subject, subjects
from innkeep.ids import new_id
from innkeep.memory import stores
from innkeep.memory.stores import Store

OWN_SCOPE = "{{$userId}}"
MEMORY_USER_HEADER = "x-memory-user-id"

_HELD = (memory_scopes.c.store_id == memory_stores.c.id) & (memory_scopes.c.subject_id == bindparam("subject"))
# A search costs this one query: the store, and beside it each of the subject's rows in it.
_EVERY_LABEL, _ONE_LABEL = (
    stores.STORES.add_columns(*memory_scopes.c["label", "id", "revision"])
    .outerjoin(memory_scopes, joined)
    .where(memory_stores.c.name == bindparam("store"))
    for joined in (_HELD, _HELD & (memory_scopes.c.label == bindparam("label")))
)


class Use(Enum):
    READ = auto()
    CHANGE = auto()
    """Alter or remove what is there. Unlike ADD, it leaves no trace of a user who has nothing."""
    ADD = auto()


class NeedsWrite(Exception):
    """Something must be recorded first. Ask again in a write transaction."""


@dataclass(frozen=True)
class Asker:
    """A caller from outside, or an agent at work for one subject."""

    subject: Subject
    writer: str
    source: str | None = None
    """The conversation, or else the response, that anything written comes from."""
    actor: Actor | None = None
    agent: str | None = None
    """An agent that the store's `owner` and `readers` must allow."""
    user: str | None = None
    """The end user whom a caller named in a header."""

    @classmethod
    def caller(cls, actor: Actor, source: str | None = None) -> Self:
        return cls(actor.subject, f"caller:{actor.caller.name}", source, actor=actor, user=actor.subject.user)

    @classmethod
    def for_agent(cls, name: str, subject: Subject, source: str | None = None, *, granted: bool = False) -> Self:
        """`granted` is for a prompt agent, whose memory tool is its grant."""
        return cls(subject, f"agent:{name}", source, agent=None if granted else name)

    @property
    def oversees(self) -> bool:
        return bool(self.actor and self.actor.oversees and self.user is None)

    @property
    def names_users_by_scope(self) -> bool:
        return bool(self.actor and self.actor.is_service and self.user is None)


@dataclass(frozen=True)
class Address:
    """A scope as a request gives it. Only an admin may name a `caller` and its `user`."""

    asker: Asker
    store: str
    scope: str = OWN_SCOPE
    caller: str | None = None
    user: str | None = None
    label: str | None = None
    """Narrows an end user's scope to one label, which is how an import puts memories back where an agent had them."""


@dataclass(frozen=True)
class Scope:
    store: Store
    name: str
    """What the asker knows it as."""
    id: str | None
    """The row that new memories go to, if there is one yet."""
    revisions: tuple[tuple[str, int], ...]
    """Every row that the asker sees. An end user's scope takes in whatever labels their agents have used."""

    @property
    def ids(self) -> list[str]:
        return [scope_id for scope_id, _ in self.revisions]


def resolve(db: Connection, address: Address, use: Use, *, may_write: bool = False) -> Scope:
    asker, (caller_id, user, label) = address.asker, _whose(db, address)
    subject = asker.subject
    if (caller_id, user) != (subject.caller_id, subject.user):
        found = (subjects.ensure if use is Use.ADD and may_write else subjects.find)(db, caller_id, user)
        subject = found or subjects.stranger(caller_id, user)
    label = address.label if label is None else "" if label == subject.id else label

    keys = {"subject": subject.id, "store": address.store, "label": label or ""}
    rows = [] if "\0" in address.store else db.execute(_EVERY_LABEL if label is None else _ONE_LABEL, keys).all()
    if not rows:
        raise stores.missing(address.store)
    store = _granted(db, asker.agent, stores.build(rows[0][:-3]), use, may_write)
    held = {row[-3]: (row[-2], row[-1]) for row in rows if row[-2]}
    if use is Use.ADD and keys["label"] not in held:
        if not may_write:
            raise NeedsWrite
        held[keys["label"]] = (scope_id := new_id("scope"), 0)
        new = {"id": scope_id, "store_id": store.id, "subject_id": subject.id, "label": keys["label"], "revision": 0}
        db.execute(memory_scopes.insert(), new)
    _note(asker, subject, store)
    own = held[keys["label"]][0] if keys["label"] in held else None
    return Scope(store, _name(asker, subject, label), own, tuple(sorted(held.values())))


def owning(
    db: Connection, asker: Asker, store_name: str, table: Table, row_id: str, use: Use, *, may_write: bool = False
) -> Scope:
    """The scope of a memory or an update that is named by its id alone."""
    store = granted_store(db, asker.agent, store_name, use, may_write=may_write)
    found = select(memory_scopes).join(table).where(table.c.id == row_id, memory_scopes.c.store_id == store.id)
    row = None if "\0" in row_id else db.execute(found).first()
    subject = subjects.by_id(db, row.subject_id) if row else None
    if row is None or subject is None or not _may_reach(asker, subject):
        raise missing(row_id)
    _note(asker, subject, store)
    sees_all_labels = asker.actor is not None and subject.user is not None
    name = _name(asker, subject, None if sees_all_labels else row.label)
    return Scope(store, name, row.id, ((row.id, row.revision),))


def owner(db: Connection, address: Address) -> Subject:
    caller_id, user, _ = _whose(db, address)
    return subjects.find(db, caller_id, user) or subjects.stranger(caller_id, user)


def owner_of_memory(db: Connection, asker: Asker, store_name: str, memory_id: str) -> str:
    scope = owning(db, asker, store_name, memories, memory_id, Use.CHANGE)
    return str(db.scalar(select(memory_scopes.c.subject_id).filter_by(id=scope.id)))


def missing(row_id: str) -> NotFound:
    return NotFound(f"This store has nothing with the id {row_id[:100]!r}.")


def granted_store(db: Connection, agent: str | None, name: str, use: Use, *, may_write: bool = False) -> Store:
    return _granted(db, agent, stores.get(db, name), use, may_write)


def _granted(db: Connection, agent: str | None, store: Store, use: Use, may_write: bool) -> Store:
    if agent in (None, store.owner) or (use is Use.READ and agent in store.policy.readers):
        return store
    if agent and store.owner is None and agent not in store.policy.readers:
        if not may_write:
            raise NeedsWrite
        return stores.claim(db, store, agent)
    verb, cure = ("read", "add it to `readers`") if use is Use.READ else ("write to", "make it the `owner`")
    raise Forbidden(
        f"The agent {agent} may not {verb} the memory store {store.name}. An admin can {cure} in its metadata.",
        code="memory_store_not_granted",
    )


def _whose(db: Connection, address: Address) -> tuple[str, str | None, str | None]:
    """The caller's id, the user and the label. A label of None stands for all of them."""
    asker, scope, caller_id = address.asker, address.scope, address.asker.subject.caller_id
    if not scope.strip() or len(scope) > 256 or not scope.isprintable():
        raise Invalid(f"scope must have 1 to 256 printable characters, or be {OWN_SCOPE}.", param="scope")
    if address.caller is not None or address.user is not None:
        if not asker.oversees:
            raise Forbidden("Only an admin, acting for no end user, may name a `caller` and a `user`.")
        named = db.scalar(select(callers.c.id).where(callers.c.name == address.caller))
        if named is None:
            raise NotFound("`caller` must be the name of a caller. `innkeep keys list` shows them.", param="caller")
        return named, address.user or None, None if scope in (OWN_SCOPE, address.user) else scope
    if asker.user is not None:
        if scope not in (OWN_SCOPE, asker.user) and (scope != asker.subject.id or asker.subject.user is None):
            raise Forbidden(
                f"A request made for an end user reaches only that user's memories. Use the scope {OWN_SCOPE}.",
                code="scope_not_accessible",
                param="scope",
            )
        return caller_id, asker.user, None
    if asker.names_users_by_scope and scope != OWN_SCOPE:
        subjects.check_user_name(scope, "scope")
        return caller_id, scope, None
    if asker.actor:
        asker.actor.require_user()
    return caller_id, asker.subject.user, "" if scope == OWN_SCOPE else scope


def _may_reach(asker: Asker, subject: Subject) -> bool:
    if asker.oversees:
        return True
    if asker.actor is None:
        return subject.id == asker.subject.id
    return subject.caller_id == asker.subject.caller_id and (asker.names_users_by_scope or subject.user == asker.user)


def _note(asker: Asker, subject: Subject, store: Store) -> None:
    """The audit trail must name the user, who may have been named only by a scope or a memory's id."""
    if asker.actor and not subject.is_stranger:
        asker.actor.reached(subject.id, store.id)


def _name(asker: Asker, subject: Subject, label: str | None) -> str:
    """An agent is never told a user's name."""
    return label or (subject.user if asker.actor else None) or subject.id
