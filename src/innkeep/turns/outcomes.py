"""Notes how a call ended while its reply passes by, without holding the reply up."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from innkeep.conversations.calls import KEPT_BYTES, Ending
from innkeep.errors import Refusal
from innkeep.turns.streams import TERMINAL
from innkeep.wire import Reply, events_in, parse_json

_ENDINGS = ("completed", "failed", "incomplete", "cancelled")


class Outcome(ABC):
    def __init__(self) -> None:
        self._status = 0
        self._refusal: Refusal | None = None

    def watching(self, reply: Reply) -> Reply:
        self._status = reply.status
        if isinstance(reply.body, bytes):
            self._see_whole(reply.body)
            return reply
        return replace(reply, body=self._passing(reply.body))

    def refused(self, refusal: Refusal) -> None:
        self._refusal = refusal

    def ending(self) -> Ending:
        """A call with no end and no refusal was hung up on."""
        if ending := self._ending():
            return ending
        if self._refusal and self._refusal.code != "no_running_turn":
            return Ending("failed", error_code=self._refusal.code)
        return Ending("cancelled")

    @abstractmethod
    def _see_whole(self, body: bytes) -> None: ...

    @abstractmethod
    def _passing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]: ...

    @abstractmethod
    def _ending(self) -> Ending | None: ...


class ResponseOutcome(Outcome):
    _response: Any = None

    def _see_whole(self, body: bytes) -> None:
        self._response = {}
        with suppress(Refusal):
            self._response = parse_json(body)

    async def _passing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for frames in chunks:
            if TERMINAL.search(frames):
                with suppress(Refusal):
                    carried = [event["response"] for event in events_in(frames) if "response" in event]
                    self._response = carried[-1] if carried else {}
            yield frames

    def _ending(self) -> Ending | None:
        if self._response is None:
            return None
        match self._response:
            case {"status": status, **rest} if status in _ENDINGS and self._status == 200:
                error = rest.get("error")
                return Ending(status, {"output": rest.get("output"), "error": error}, "agent_failed" if error else None)
        return Ending("failed", self._response, "agent_failed")


class InvocationOutcome(Outcome):
    _start, _size, _whole = b"", 0, False

    def _see_whole(self, body: bytes) -> None:
        self._see(body)
        self._whole = True

    async def _passing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            self._see(chunk)
            yield chunk
        self._whole = True

    def _see(self, chunk: bytes) -> None:
        self._start += chunk[: KEPT_BYTES - len(self._start)]
        self._size += len(chunk)

    def _ending(self) -> Ending | None:
        if not self._whole:
            return None
        failed = self._status >= 400
        return Ending("failed" if failed else "completed", self._start, "agent_failed" if failed else None, self._size)
