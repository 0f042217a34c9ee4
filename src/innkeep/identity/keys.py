"""API keys. Only a digest is stored; a key has 256 random bits, so a fast hash is enough."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from innkeep import audit
from innkeep.db import Connection
from innkeep.db.statement import Statement
from innkeep.db.tables.identity import api_keys, callers
from innkeep.errors import Invalid, NotFound
from innkeep.identity.callers import Caller, Role, ensure_id, join_roles, split_roles

PREFIX = "ink_"
_CALLER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,127}")
_CALLER_BY_DIGEST = Statement(
    select(callers.c.id, callers.c.name, api_keys.c.roles)
    .join_from(api_keys, callers)
    .where(api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None))
)


@dataclass(frozen=True)
class KeyRecord:
    id: str
    """The start of the key, which is no secret."""
    caller: str
    roles: list[Role]
    created_at: int
    revoked_at: int | None


def generate() -> str:
    return f"{PREFIX}{secrets.token_hex(6)}_{secrets.token_hex(32)}"


def id_of(key: str) -> str:
    return key[: len(PREFIX) + 12]


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def check_caller_name(name: str) -> None:
    if not _CALLER_NAME.fullmatch(name):
        raise Invalid("A caller's name has 1 to 128 letters, digits and ._@- and starts with a letter or digit.")


def create(db: Connection, caller_name: str, roles: Collection[Role]) -> str:
    check_caller_name(caller_name)
    if not roles:
        raise Invalid("A key needs at least one role: invoke, delegate or admin.")
    key = generate()
    values = {"id": id_of(key), "digest": digest(key), "roles": join_roles(roles), "created_at": time.time()}
    caller_id = ensure_id(db, caller_name)
    db.execute(api_keys.insert().values(caller_id=caller_id, **values))
    record_change(db, "create_key", caller_id, roles, id_of(key))
    return key


def list_all(db: Connection) -> list[KeyRecord]:
    rows = db.execute(select(api_keys, callers.c.name).join(callers).order_by(api_keys.c.created_at))
    return [
        KeyRecord(
            row.id,
            row.name,
            sorted(split_roles(row.roles)),
            int(row.created_at),
            row.revoked_at and int(row.revoked_at),
        )
        for row in rows
    ]


def revoke(db: Connection, key_or_id: str) -> None:
    this_key = api_keys.c.id == id_of(key_or_id)
    if (caller_id := db.scalar(select(api_keys.c.caller_id).where(this_key))) is None:
        raise NotFound(f"No key has the id {id_of(key_or_id)!r}. `innkeep keys list` shows the ids.")
    db.execute(api_keys.update().where(this_key, api_keys.c.revoked_at.is_(None)).values(revoked_at=time.time()))
    record_change(db, "revoke_key", caller_id, (), id_of(key_or_id))


def record_change(
    db: Connection, action: str, caller_id: str, roles: Collection[Role], key_id: str | None = None
) -> None:
    """Credentials are changed straight in the database, so who did it is only known to be an operator."""
    reason = f"an operator {f'gave the roles {join_roles(roles)}' if roles else 'withdrew it'}"
    audit.record(db, audit.Event(audit.Kind.KEY, action, reason, "operator", caller_id, resource=key_id))


def find_caller(db: Connection, key: str) -> Caller | None:
    row = _CALLER_BY_DIGEST.first(db, digest=digest(key))
    return Caller(row.id, row.name, split_roles(row.roles)) if row else None
