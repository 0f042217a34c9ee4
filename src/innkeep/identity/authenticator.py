"""From a request's credential and user header to an Actor."""

from collections.abc import Sequence

from innkeep.db import Connection, Database
from innkeep.errors import Forbidden, Invalid, Unauthenticated
from innkeep.identity import callers, keys, subjects
from innkeep.identity.actor import Actor
from innkeep.identity.callers import Caller, Role
from innkeep.identity.subjects import USER_HEADER, Subject

LOCAL_CALLER = "local"


class Authenticator:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._local: dict[str, Caller] = {}

    async def issue_local_key(self, *roles: Role) -> str:
        """A key for whoever can read the data folder. It ends with this process."""
        caller_id = await self._database.write(callers.ensure_id, LOCAL_CALLER)
        key = keys.generate()
        self._local[keys.digest(key)] = Caller(caller_id, LOCAL_CALLER, frozenset(roles))
        return key

    async def authenticate(self, token: str, users: Sequence[str], *, may_store: bool) -> Actor:
        """`users` holds each value of the user header. A new subject is recorded only if the request `may_store`."""
        caller, user, subject = await self._database.read(self._identify, token, users)
        if subject is None and may_store:
            subject = await self._database.write(subjects.ensure, caller.id, user)
        return Actor(caller, subject or subjects.stranger(caller.id, user))

    def _identify(self, db: Connection, token: str, users: Sequence[str]) -> tuple[Caller, str | None, Subject | None]:
        caller = self._local.get(keys.digest(token)) or keys.find_caller(db, token)
        if caller is None:
            raise Unauthenticated("The key is unknown or revoked. `innkeep keys create` makes a new one.")
        user = _delegated_user(caller, users)
        return caller, user, subjects.find(db, caller.id, user)


def _delegated_user(caller: Caller, users: Sequence[str]) -> str | None:
    if not users:
        return None
    if not caller.may(Role.DELEGATE):
        raise Forbidden(
            f"{USER_HEADER} needs the delegate role, which no other role implies. "
            "Leave the header out, or use a key made with `--role delegate`.",
            code="delegation_not_permitted",
        )
    if len(users) > 1:
        raise Invalid(f"{USER_HEADER} was sent more than once. Send it once.", code="invalid_user_identity")
    subjects.check_user_name(users[0])
    return users[0]
