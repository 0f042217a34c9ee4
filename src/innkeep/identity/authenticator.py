"""From a request's credential and user header to an Actor."""

from collections.abc import Sequence

from innkeep.db import Connection, Database
from innkeep.errors import Forbidden, Invalid, Refusal, Unauthenticated
from innkeep.grounds import Grounds
from innkeep.identity import callers, keys, principals, subjects
from innkeep.identity.actor import Actor
from innkeep.identity.callers import Caller, Role
from innkeep.identity.subjects import USER_HEADER, Subject
from innkeep.identity.tokens import TokenVerifier, looks_like_token
from innkeep.settings import Settings

LOCAL_CALLER = "local"


class Authenticator:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._tokens = database, TokenVerifier(settings)
        self._unmapped_roles = frozenset(map(Role, settings.oidc_role))
        self._local: dict[str, Caller] = {}

    async def issue_local_key(self, *roles: Role) -> str:
        """A key for whoever can read the data folder. It ends with this process."""
        caller_id = await self._database.write(callers.ensure_id, LOCAL_CALLER)
        key = keys.generate()
        self._local[keys.digest(key)] = Caller(caller_id, LOCAL_CALLER, frozenset(roles))
        return key

    def is_local(self, caller: Caller) -> bool:
        """Whether it presented a local key. A stored key of a caller with the same name does not count."""
        return any(caller is local for local in self._local.values())

    async def authenticate(self, token: str, users: Sequence[str], *, may_store: bool) -> Actor:
        """`users` holds each value of the user header. A new subject is recorded only if the request `may_store`."""
        if looks_like_token(token):
            caller, user, subject = await self._database.peek(_standing, await self._caller_by_token(token), users)
        else:
            caller, user, subject = await self._database.peek(
                lambda db: _standing(db, self._caller_by_key(db, token), users)
            )
        if subject is None and may_store:
            subject = await self._database.write(subjects.ensure, caller.id, user)
        return Actor(caller, subject or subjects.stranger(caller.id, user))

    async def _caller_by_token(self, token: str) -> Caller:
        principal = await self._tokens.verify(token)
        known = await self._database.peek(principals.find_caller, principal, self._unmapped_roles)
        return known or await self._database.write(principals.ensure_caller, principal, self._unmapped_roles)

    def _caller_by_key(self, db: Connection, key: str) -> Caller:
        if caller := self._local.get(keys.digest(key)) or keys.find_caller(db, key):
            return caller
        raise Unauthenticated("The key is unknown or revoked. `innkeep keys create` makes a new one.")


def _standing(db: Connection, caller: Caller, users: Sequence[str]) -> tuple[Caller, str | None, Subject | None]:
    try:
        user = _delegated_user(caller, users)
    except Refusal as refusal:
        raise refusal.because(Grounds(caller_id=caller.id)) from None
    return caller, user, subjects.find(db, caller.id, user)


def _delegated_user(caller: Caller, users: Sequence[str]) -> str | None:
    if not users:
        return None
    if not caller.may(Role.DELEGATE):
        raise Forbidden(
            f"Naming an end user, as {USER_HEADER} does, needs the delegate role, which no other role implies. "
            "Leave the header out, or use a key or principal with `--role delegate`.",
            code="delegation_not_permitted",
        )
    if len(users) > 1:
        raise Invalid(f"{USER_HEADER} was sent more than once. Send it once.", code="invalid_user_identity")
    subjects.check_user_name(users[0])
    return users[0]
