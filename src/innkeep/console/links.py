"""One-time sign-in links, for whoever can read this server's data folder."""

import secrets

from cachetools import TTLCache

from innkeep.errors import Forbidden, Unauthenticated
from innkeep.identity import Actor, Role
from innkeep.identity.authenticator import Authenticator

LINK_SECONDS = 900


class SignInLinks:
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._unused: TTLCache[str, bool] = TTLCache(100, LINK_SECONDS)

    def issue(self, actor: Actor) -> str:
        # A link also delegates. Only the data folder's reader has that right already, so no other admin gains it.
        if not self._authenticator.is_local(actor.caller):
            raise Forbidden(
                "A link is made on the server's machine, by `innkeep console`. Elsewhere, sign in with a key."
            )
        ticket = secrets.token_urlsafe(32)
        self._unused[ticket] = True
        return ticket

    async def redeem(self, ticket: str) -> str:
        """A key that ends with this process."""
        if not self._unused.pop(ticket, False):
            raise Unauthenticated("This link has been used, or has expired. `innkeep console` prints a new one.")
        return await self._authenticator.issue_local_key(Role.ADMIN, Role.DELEGATE)
