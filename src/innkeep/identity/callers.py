"""Callers: the names that credentials authenticate. Data belongs to the name, so credentials can change."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import select

from innkeep.db import Connection
from innkeep.db.tables.identity import callers
from innkeep.ids import new_id


class Role(StrEnum):
    INVOKE = "invoke"
    DELEGATE = "delegate"
    ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    id: str
    name: str
    roles: frozenset[Role]
    """Those of the credential that was presented: another key of the same caller may have others."""

    def may(self, role: Role) -> bool:
        return role in self.roles or (role is Role.INVOKE and Role.ADMIN in self.roles)


def join_roles(roles: Iterable[Role]) -> str:
    return ",".join(sorted(set(roles)))


def split_roles(stored: str) -> frozenset[Role]:
    return frozenset(Role(name) for name in stored.split(",") if name)


def find_id(db: Connection, name: str) -> str | None:
    caller_id: str | None = db.scalar(select(callers.c.id).where(callers.c.name == name))
    return caller_id


def ensure_id(db: Connection, name: str) -> str:
    if found := find_id(db, name):
        return found
    caller_id = new_id("caller")
    db.execute(callers.insert().values(id=caller_id, name=name, created_at=time.time()))
    return caller_id
