"""Turns every request into its audit events. It wraps a whole application, so a new route is covered by default."""

from collections.abc import Iterator
from dataclasses import replace

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from innkeep.api.routing import Call
from innkeep.audit import Event, Kind
from innkeep.errors import Refusal
from innkeep.grounds import Grounds
from innkeep.identity import Actor, keys
from innkeep.sessions.live import CALL_ID_HEADER, LiveSession

_DEPLOYING_TAGS = {"Agents", "Versions"}
_TAGS_WITHOUT_USERS = {*_DEPLOYING_TAGS, "Audit", "Server", "Memory stores"}
# How storage tells an agent, many times a turn, that something is new or has changed.
_ROUTINE_FOR_SANDBOXES = {404, 409, 412}


class Auditing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        recorded = False

        async def record(status: int | None) -> None:
            nonlocal recorded
            if not recorded:
                recorded = True
                for event in _events(scope, status):
                    await scope["app"].state.services.audit.add(event)

        async def send_once_recorded(message: Message) -> None:
            await record(message.get("status"))
            await send(message)

        try:
            await self._app(scope, receive, send_once_recorded)
        finally:
            await record(None)


def _events(scope: Scope, status: int | None) -> Iterator[Event]:
    call: Call = scope.get("call") or Call(scope)
    refusal: Refusal | None = scope.get("refusal")
    actor: Actor | None = getattr(call, "actor", None)
    if refusal and refusal.status < 500:
        if event := _refused(call, actor, refusal):
            yield event
    elif actor and (actor.grounds or (status and not refusal)):
        yield from _allowed(call, actor, status)


def _refused(call: Call, actor: Actor | None, refusal: Refusal) -> Event | None:
    explained = [each for each in actor.grounds if each.reason] if actor else []
    grounds = refusal.grounds or (explained[-1] if explained else Grounds())
    reason = f"{refusal.code}: {grounds.reason}" if grounds.reason else refusal.code
    event = Event(
        Kind.REFUSAL, call.action, reason, agent=grounds.agent, resource=grounds.resource, status=refusal.status
    )
    if live := call.sandbox:
        if refusal.status in _ROUTINE_FOR_SANDBOXES and not refusal.grounds:
            return None
        event = _by_sandbox(call, live, event)
    elif actor:
        event = replace(event, caller_id=actor.caller.id, key_id=_key_id(call), user_id=actor.subject.stored_id)
    elif grounds.caller_id:
        event = replace(event, caller_id=grounds.caller_id, key_id=_key_id(call))
    elif refusal.status == 401:
        # Nothing that the sender can vary is kept, so strangers add a row an hour however much they send.
        return Event(Kind.REFUSAL, "authenticate", reason, "anonymous", status=401)
    else:
        return None
    return replace(event, owner_id=grounds.owner_id) if grounds.owner_id != event.user_id else event


def _by_sandbox(call: Call, live: LiveSession, event: Event) -> Event:
    turn = live.turn_for(call.headers.get(CALL_ID_HEADER))
    subject = turn.subject if turn else live.owner
    return replace(
        event,
        source="sandbox",
        caller_id=live.session.caller_id,
        user_id=subject.id if subject else None,
        agent=live.session.agent_name,
        resource=event.resource or live.session.opaque_id,
    )


def _allowed(call: Call, actor: Actor, status: int | None) -> Iterator[Event]:
    def event(kind: Kind, role: str, user_id: str | None, grounds: Grounds) -> Event:
        by_caller = event_of(call, kind, grounds.reason or f"the caller has the {role} role")
        return replace(by_caller, user_id=user_id, agent=grounds.agent, resource=grounds.resource, status=status)

    last = actor.grounds[-1] if actor.grounds else Grounds()
    of_others = {each.owner_id: each for each in actor.grounds if each.owner_id not in (None, actor.subject.id)}
    if actor.subject.user is not None:
        yield event(Kind.DELEGATION, "delegate", actor.subject.stored_id, last)
    elif of_others:
        kind, role = (Kind.ADMIN_ACCESS, "admin") if actor.oversees else (Kind.DELEGATION, "delegate")
        yield from (event(kind, role, owner_id, grounds) for owner_id, grounds in of_others.items())
    elif actor.oversees and call.method not in ("GET", "HEAD") and call.tag in _DEPLOYING_TAGS:
        yield event(Kind.DEPLOY, "admin", None, replace(last, agent=last.agent or call.path_params.get("agent")))
    elif actor.oversees:
        # Where no rule has said whose data it is, as in a listing, it may be anyone's.
        anyones = not actor.grounds and call.method != "POST" and call.tag not in _TAGS_WITHOUT_USERS
        yield event(Kind.ADMIN_ACCESS if anyones else Kind.ADMIN, "admin", None, last)


def event_of(call: Call, kind: Kind, reason: str) -> Event:
    """An event that says who made this request."""
    return Event(kind, call.action, reason, caller_id=call.actor.caller.id, key_id=_key_id(call))


def _key_id(call: Call) -> str | None:
    return keys.id_of(call.token) if call.token.startswith(keys.PREFIX) else None
