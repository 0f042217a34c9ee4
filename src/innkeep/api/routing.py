"""What every route shares. A route of a `Router` cannot run before its request is authenticated."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json

from innkeep.api import arguments
from innkeep.db import OUTAGE_SECONDS, Database, patiently
from innkeep.db.paging import Paging
from innkeep.errors import Forbidden, Invalid, Refusal, TooLarge, Unauthenticated
from innkeep.identity import Actor, Subject
from innkeep.identity.subjects import USER_HEADER
from innkeep.memory.access import MEMORY_USER_HEADER
from innkeep.services import Services
from innkeep.sessions.live import CALL_ID_HEADER, LiveSession, Turn
from innkeep.settings import MEBIBYTE
from innkeep.wire import MAX_BODY_BYTES, parse_json

SHARING_HEADER = "x-innkeep-session-sharing"
ISOLATION_KEY_HEADER = "x-ms-user-isolation-key"

PagingQuery = Annotated[Paging, Query()]


class Call(Request):
    """An authenticated request, from a caller or from a sandbox."""

    actor: Actor
    """Set only for a caller."""
    body_limit = MAX_BODY_BYTES
    action, tag = "unknown_route", ""
    """The route's function and its router's tag. Unlike the path, they hold nothing that a client chose."""
    token = ""
    stores = True
    """Whether a POST, PUT or PATCH needs room in its subject's share of the disk before its route runs."""
    until_served: AsyncExitStack

    @property
    def services(self) -> Services:
        services: Services = self.app.state.services
        return services

    @property
    def database(self) -> Database:
        return self.services.database

    @property
    def sandbox(self) -> LiveSession | None:
        """Known from the listener that took the connection, so a request cannot choose it."""
        live: LiveSession | None = self.scope.get("state", {}).get("sandbox")
        return live

    @property
    def subject(self) -> Subject:
        live = self.sandbox
        return live.subject_for(self.headers.get(CALL_ID_HEADER)) if live else self.actor.subject

    @property
    def turn(self) -> Turn | None:
        """The sandbox's turn that this request is part of, where that is certain."""
        live = self.sandbox
        return live.turn_for(self.headers.get(CALL_ID_HEADER)) if live else None

    @property
    def asks_for_sharing(self) -> bool | None:
        declared = self.headers.get(SHARING_HEADER)
        if declared is not None and declared.lower() not in ("shared", "private"):
            raise Invalid(f'{SHARING_HEADER} is "shared" or "private".', param=SHARING_HEADER)
        return None if declared is None else declared.lower() == "shared"

    async def stream(self) -> AsyncGenerator[bytes, None]:
        size = 0
        self._check_size(int(self.headers.get("content-length", 0)))
        async for chunk in super().stream():
            size += len(chunk)
            self._check_size(size)
            yield chunk

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            self._json = parse_json(await self.body())
        return self._json

    async def authenticate(self, *, records_users: bool = True) -> None:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("Send a key or a token as `Authorization: Bearer ...`.")
        self.token = token
        if live := self.sandbox:
            live.check_credential(token)
        else:
            if ISOLATION_KEY_HEADER in self.headers:  # ignoring it would pool the users whom it is meant to part
                raise Invalid(
                    f"{ISOLATION_KEY_HEADER} belongs to protocol 1.0.0. Name the user with {USER_HEADER} instead.",
                    param=ISOLATION_KEY_HEADER,
                )
            # A turn that recalls a user's memories must be that user's, so the memory header names the subject too.
            users = self.headers.getlist(USER_HEADER) or self.headers.getlist(MEMORY_USER_HEADER)
            may_store = records_users and self.method in ("POST", "PUT")
            self.actor = await self.services.authenticator.authenticate(token, users, may_store=may_store)
            if any(user != self.actor.subject.user for user in self.headers.getlist(MEMORY_USER_HEADER)):
                raise Forbidden(
                    f"{MEMORY_USER_HEADER} and {USER_HEADER} name different users. Send one, or the same.",
                    code="scope_not_accessible",
                )

    async def require_room(self, owner_id: str | None = None, *, ends_turn: bool = False) -> None:
        """Refuse a body that its owner, who is the subject unless named, has no room for."""
        room = self.services.fleet.quotas.room(owner_id or self.subject.id, len(await self.body()), ends_turn=ends_turn)
        await self.until_served.enter_async_context(room)

    def _check_size(self, size: int) -> None:
        if size > self.body_limit:
            raise TooLarge(f"The request body is over this route's limit of {self.body_limit // MEBIBYTE} MiB.")


class Route(APIRoute):
    """FastAPI describes it, and `serve` runs it. Its dependencies are only guards: plain functions of the call."""

    owner: "Router"

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.serve

    async def serve(self, request: Request) -> Response:
        call = request.scope["call"] = Call(request.scope, request.receive)
        call.action, call.tag = self.name, str(self.tags[0])
        await call.authenticate(records_users=self.owner.records_users)
        if "\0" in call.scope["path"] or b"%00" in call.scope["query_string"]:
            raise Invalid("The URL holds a NUL character. Remove it.")
        for guard in self.dependencies:
            assert guard.dependency
            guard.dependency(call)
        # A caller repeats a request after a 503. An agent would fail its turn, and lose work already done.
        with patiently(OUTAGE_SECONDS if call.sandbox else 0):
            try:
                given = await self._read_arguments(call)
                async with AsyncExitStack() as call.until_served:
                    if call.stores and call.method in ("POST", "PUT", "PATCH"):
                        await call.require_room()
                    response: Response = await self.endpoint(**given)
            except Refusal as refusal:
                self.owner.on_refusal(call, refusal)
                raise
        return response

    @cached_property
    def _read_arguments(self) -> Callable[[Request], Awaitable[dict[str, Any]]]:
        return arguments.reader_for(self)


class Router(APIRouter):
    def __init__(
        self,
        tag: str,
        prefix: str = "",
        *,
        records_users: bool = True,
        on_refusal: Callable[[Call, Refusal], None] = lambda *_: None,
    ) -> None:
        """Without `records_users`, not even a POST stores a user who is new."""
        self.records_users, self.on_refusal = records_users, on_refusal
        super().__init__(prefix=prefix, tags=[tag], route_class=type("Route", (Route,), {"owner": self}))


def _require_admin(call: Call) -> None:
    call.actor.require_admin()


def _skip_room(call: Call) -> None:
    call.stores = False


STORES_NOTHING = [Depends(_skip_room)]
FINDS_OWN_ROOM = STORES_NOTHING
"""For a route that asks for room itself, because only it knows whether it needs any, or whose."""
ADMIN_ONLY = [Depends(_require_admin), *STORES_NOTHING]


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content)


def no_content() -> Response:
    return Response(status_code=204)
