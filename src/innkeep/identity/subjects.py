"""The one place that makes subjects. Every query for owned data takes one."""

import re
import time
from dataclasses import dataclass, field

from sqlalchemy import bindparam, select

from innkeep.db import Connection
from innkeep.db.statement import Statement
from innkeep.db.tables.identity import subjects
from innkeep.errors import Invalid
from innkeep.ids import new_id

USER_HEADER = "x-ms-user-identity"
_USER_NAME = re.compile(r"[A-Za-z0-9._:@-]{1,256}")
_ID_BY_NAME = Statement(
    select(subjects.c.id).where(
        subjects.c.caller_id == bindparam("caller_id"), subjects.c.user_name == bindparam("user_name")
    )
)


@dataclass(frozen=True)
class Subject:
    """A caller, or one of its end users."""

    id: str
    """Opaque, path-safe and random. An erased user who returns gets a new one, so late writes find no owner."""
    caller_id: str
    user: str | None
    is_stranger: bool = field(default=False, compare=False)

    @property
    def stored_id(self) -> str | None:
        """A stranger's id is new each time, and means nothing."""
        return None if self.is_stranger else self.id


def check_user_name(user: str, source: str = USER_HEADER) -> None:
    if not _USER_NAME.fullmatch(user):
        raise Invalid(
            f"{source} must have 1 to 256 characters, from letters, digits and ._:-@",
            code="invalid_user_identity",
            param=source,
        )


def find(db: Connection, caller_id: str, user: str | None) -> Subject | None:
    subject_id = _ID_BY_NAME.scalar(db, caller_id=caller_id, user_name=user or "")
    return Subject(subject_id, caller_id, user) if subject_id else None


def by_id(db: Connection, subject_id: str) -> Subject | None:
    row = db.execute(select(subjects).where(subjects.c.id == subject_id)).first()
    return Subject(row.id, row.caller_id, row.user_name or None) if row else None


def ensure(db: Connection, caller_id: str, user: str | None) -> Subject:
    if found := find(db, caller_id, user):
        return found
    subject = Subject(new_id("user"), caller_id, user)
    db.execute(
        subjects.insert().values(id=subject.id, caller_id=caller_id, user_name=user or "", created_at=time.time())
    )
    return subject


def stranger(caller_id: str, user: str | None) -> Subject:
    """A subject that is not stored and so owns nothing. Looking for a user's data leaves no trace of the user."""
    return Subject(new_id("user"), caller_id, user, is_stranger=True)
