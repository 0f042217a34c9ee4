"""OIDC principals, and the callers that they are."""

import shlex
import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import bindparam, exists, select

from innkeep.db import Connection
from innkeep.db.tables.identity import callers, principals, subjects
from innkeep.errors import Conflict, Forbidden, Invalid, NotFound
from innkeep.identity.callers import Caller, Role, ensure_id, find_id, join_roles, split_roles
from innkeep.identity.keys import check_caller_name, record_change
from innkeep.settings import is_secure_url

_MAPPED = (
    select(callers.c.id, callers.c.name, principals.c.roles)
    .join_from(principals, callers)
    .where(principals.c.issuer == bindparam("issuer"), principals.c.id == bindparam("id"))
)


@dataclass(frozen=True)
class Principal:
    issuer: str
    """Without a final slash: with or without, it names the same discovery document."""
    id: str
    """The token's `oid`, else its `sub`."""

    @property
    def own_caller(self) -> str:
        """Its name while it is unmapped. No issuer and no named caller has a `#`, so this is nobody else's."""
        return f"{self.issuer}#{self.id}"


@dataclass(frozen=True)
class PrincipalRecord:
    issuer: str
    id: str
    caller: str
    roles: list[Role]
    created_at: int


def is_principal_id(text: str) -> bool:
    return 0 < len(text) <= 256 and text.isprintable()


def named(issuer: str, principal_id: str) -> Principal:
    """A principal as an operator typed it."""
    if not is_secure_url(issuer):
        raise Invalid("An issuer is an https URL: the `iss` claim of its tokens.")
    if not is_principal_id(principal_id):
        raise Invalid("A principal's id has 1 to 256 printable characters: the `oid` claim of its tokens, else `sub`.")
    return Principal(issuer.rstrip("/"), principal_id)


def add(
    db: Connection, principal: Principal, caller_name: str, roles: Collection[Role], *, leave_data: bool = False
) -> None:
    """Map a principal, or change its roles. What it stored while unmapped goes with it to a new caller."""
    check_caller_name(caller_name)
    if not roles:
        raise Invalid("A principal needs at least one role: invoke, delegate or admin.")
    if mapped := _mapped(db, principal):
        if mapped.name != caller_name:
            raise Conflict(f"This principal is the caller {mapped.name}. `innkeep principals remove` frees it.")
        db.execute(principals.update().filter_by(**vars(principal)).values(roles=join_roles(roles)))
        record_change(db, "change_principal", mapped.id, roles)
        return
    own_id = find_id(db, principal.own_caller)
    if own_id and not leave_data and db.scalar(select(exists().where(subjects.c.caller_id == own_id))):
        if find_id(db, caller_name):
            raise Conflict(
                f"This principal has been used as a caller of its own, and as {caller_name} it would not reach that "
                "data. Map it to a new name, which takes the data over, or add --leave-data."
            )
        db.execute(callers.update().filter_by(id=own_id).values(name=caller_name))
    values = {"caller_id": ensure_id(db, caller_name), "roles": join_roles(roles), "created_at": time.time()}
    db.execute(principals.insert().values(**vars(principal), **values))
    record_change(db, "add_principal", ensure_id(db, caller_name), roles)


def list_all(db: Connection) -> list[PrincipalRecord]:
    rows = db.execute(select(principals, callers.c.name).join(callers).order_by(principals.c.created_at))
    return [
        PrincipalRecord(row.issuer, row.id, row.name, sorted(split_roles(row.roles)), int(row.created_at))
        for row in rows
    ]


def remove(db: Connection, principal: Principal) -> None:
    """The caller keeps its data."""
    if (mapped := _mapped(db, principal)) is None:
        raise NotFound("This principal is not mapped. `innkeep principals list` shows those that are.")
    db.execute(principals.delete().filter_by(**vars(principal)))
    record_change(db, "remove_principal", mapped.id, ())


def find_caller(db: Connection, principal: Principal, unmapped_roles: frozenset[Role]) -> Caller | None:
    """None for an unmapped principal that has roles and is here for the first time."""
    if mapped := _mapped(db, principal):
        return mapped
    if not unmapped_roles:
        options = shlex.join(["--issuer", principal.issuer, f"--id={principal.id}"])
        raise Forbidden(
            "The token is valid, but its principal has no role. An operator gives it one with "
            f"`innkeep principals add NAME {options} --role invoke`.",
            code="no_role",
        )
    own_id = find_id(db, principal.own_caller)
    return Caller(own_id, principal.own_caller, unmapped_roles) if own_id else None


def ensure_caller(db: Connection, principal: Principal, unmapped_roles: frozenset[Role]) -> Caller:
    found = find_caller(db, principal, unmapped_roles)
    return found or Caller(ensure_id(db, principal.own_caller), principal.own_caller, unmapped_roles)


def _mapped(db: Connection, principal: Principal) -> Caller | None:
    row = db.execute(_MAPPED, vars(principal)).first()
    return Caller(row.id, row.name, split_roles(row.roles)) if row else None
