"""A session while its sandbox runs, and the turns that are in it."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import aiohttp
from pydantic_core import to_json

from innkeep import metrics, tracing
from innkeep.agents.versions import Version
from innkeep.errors import BadGateway, Forbidden, Invalid, Refusal, Unauthenticated
from innkeep.identity import Subject
from innkeep.ids import new_id
from innkeep.sandbox.interface import Log, Sandbox
from innkeep.sessions.records import Session

CALL_ID_HEADER = "x-agent-foundry-call-id"
# The SDK stores a cancelled or failed turn after the request has ended.
CALL_ID_GRACE_SECONDS = 30


@dataclass(eq=False)
class Turn:
    """One request's stay in a sandbox. Its call id is the agent's proof of whom it works for."""

    subject: Subject
    call_id: str = field(default_factory=lambda: new_id("call"))
    response_id: str | None = None
    conversation_id: str | None = None
    previous_response_id: str | None = None
    background: bool = False
    started_at: float = field(default_factory=time.time)
    invocation_id: str | None = None
    stored: bool = True
    traceparent: str | None = field(default_factory=tracing.current.get, kw_only=True)
    streamed: bool = field(default=False, kw_only=True)
    origin: str | None = field(default=None, kw_only=True)
    """For a turn that answers a call: the client's conversation, or else the client's turn, that led to it."""
    completed: bool = field(default=False, init=False)
    """The agent has stored the response as completed, and was believed."""
    flushed: Awaitable[object] | None = field(default=None, init=False)
    """Done when the response's end is on disk."""
    _history: bytes = field(default=b"", init=False)

    def tell(self, history_ids: list[str]) -> None:
        """The agent repeats them as it stores the response, and they need no second check of whose they are."""
        self._history = _digest(history_ids)

    def was_told(self, history_ids: list[str]) -> bool:
        return self._history == _digest(history_ids)

    @property
    def id(self) -> str:
        """Empty for a request that only asks about an earlier turn."""
        return self.response_id or self.invocation_id or ""

    @property
    def source(self) -> str | None:
        """What a memory learned in this turn is forgotten by."""
        return self.origin or self.conversation_id or self.response_id


def _digest(ids: list[str]) -> bytes:
    return hashlib.sha256(to_json(ids)).digest()


class LiveSession:
    sandbox: Sandbox

    def __init__(self, session: Session, version: Version, owner: Subject | None, log: Log) -> None:
        self.session, self.version, self.log = session, version, log
        self.owner = owner
        """None in a shared session."""
        self.credential = secrets.token_urlsafe(32)
        self.open_turns: dict[str, Turn] = {}
        self.on_settling: dict[str, set[Callable[[Turn], None]]] = {}
        """By call id: what must not outlive an open turn, which is its calls of other agents."""
        self.active_at = time.monotonic()
        self.started = asyncio.Event()
        """Set when the agent is ready, or when `failure` says why it never will be."""
        self.failure: Refusal | None = None
        self.stopping = asyncio.Event()
        self.stop_grace = 0.0
        self.stop_was_asked = False
        self.gone = asyncio.Event()
        self.doubted = asyncio.Event()
        """Set when an exchange is given up, since the agent may have hung."""
        self.on_idle: Callable[[LiveSession], None] = lambda _: None
        self.disk_counted_at = 0.0
        self._settled: dict[str, Turn] = {}
        self._advice: set[str] = set()

    def check_credential(self, presented: str) -> None:
        if not secrets.compare_digest(presented.encode(), self.credential.encode()):
            raise Unauthenticated("This is not this sandbox's credential. DefaultAzureCredential obtains it.")

    async def request(self, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        """The one way to the agent: if another server runs the sandbox, this goes through that server."""
        return await self.sandbox.http.request(method, path, **options)

    async def vouch(self, turn: Turn) -> None:
        """What must hold before a client is told that its turn is over."""
        if turn.flushed:
            await asyncio.shield(turn.flushed)
        if interruption := self.interruption_of(turn):
            raise interruption

    def open(self, turn: Turn) -> None:
        self.open_turns[turn.call_id] = turn

    def settle(self, turn: Turn) -> None:
        if self.open_turns.pop(turn.call_id, None):
            self.active_at = time.monotonic()
            self._settled[turn.call_id] = turn
            for notify in self.on_settling.pop(turn.call_id, ()):
                notify(turn)
            asyncio.get_running_loop().call_later(CALL_ID_GRACE_SECONDS, self._settled.pop, turn.call_id, None)
            metrics.record_turn(self.session.agent_name, time.time() - turn.started_at)
            if not self.open_turns:
                self.on_idle(self)

    def interruption_of(self, turn: Turn) -> BadGateway | None:
        """The SDK reports a handler that returns on SIGTERM as completed, so after a stop that is not believed."""
        if self.stop_was_asked and not turn.completed:
            return BadGateway(
                f"The session {self.session.id} was stopped before this response was finished. Send the turn again.",
                code="session_stopped",
            )
        return None

    def turn_for(self, call_id: str | None) -> Turn | None:
        """The turn that a callback belongs to. With no call id, only a private session's only turn is certain."""
        if call_id:
            return self.open_turns.get(call_id) or self._settled.get(call_id)
        return next(iter(self.open_turns.values())) if self.owner and len(self.open_turns) == 1 else None

    def running_turns(self, call_id: str | None) -> list[Turn]:
        """The open turns that a callback may be part of: the call id's, or with none any of a private session's."""
        turns = [self.open_turns.get(call_id or "")] if call_id or not self.owner else self.open_turns.values()
        return [turn for turn in turns if turn and turn.id]

    def turn_answering(self, response_id: str) -> Turn | None:
        return next((turn for turn in self.open_turns.values() if turn.response_id == response_id), None)

    def recent_turn(self, response_id: str) -> Turn | None:
        """The response's turn, if that is open or has only just settled."""
        turns = chain(self.open_turns.values(), reversed(self._settled.values()))
        return next((turn for turn in turns if turn.response_id == response_id), None)

    def subject_for(self, call_id: str | None) -> Subject:
        """Whom a callback acts for. It is never guessed."""
        if self.owner:
            return self.owner
        if not call_id:
            raise Invalid(
                f"This session is shared, so a request for a user's data must carry the turn's {CALL_ID_HEADER} "
                "header. `get_request_context().platform_headers()` returns it.",
                code="call_id_required",
            )
        if turn := self.turn_for(call_id):
            return turn.subject
        raise Forbidden("The call id has expired, or was not issued to this session.", code="call_id_invalid")

    def advise(self, message: str) -> None:
        """Tell the agent's developer something, once."""
        if message not in self._advice and len(self._advice) < 100:
            self._advice.add(message)
            self.log("status", message)

    def ask_to_stop(self, grace_seconds: float) -> None:
        if not self.stopping.is_set():
            self.stop_grace, self.stop_was_asked = grace_seconds, True
            self.stopping.set()
