"""Sees to it that a response's event stream ends in a terminal event, even when its source does not."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

from innkeep.errors import BadGateway, Refusal
from innkeep.wire import Json, event_frame, event_frames, events_in

TERMINAL = re.compile(rb"^event: ?response\.(completed|failed|incomplete|cancelled)\r?$", re.MULTILINE)
_SEQUENCE = re.compile(rb'"sequence_number": ?(\d{1,15})')


async def to_the_end(
    chunks: AsyncIterable[bytes],
    conclude: Callable[[Refusal], Awaitable[Json | None]],
    vouch: Callable[[Json], Awaitable[None]] | None = None,
) -> AsyncIterator[bytes]:
    """If the stream breaks off, `conclude` gives the response as it ended, or None if it is still running.

    `vouch` gets the source's own terminal event before that is passed on, and may refuse it.
    """
    ended, last_numbered = False, b""
    failure: Refusal = BadGateway("The agent ended its stream before the response was finished.", code="agent_failed")
    try:
        async for frames in event_frames(chunks):
            if not ended and (terminal := TERMINAL.search(frames)):
                if vouch and (events := events_in(frames[terminal.start() :])):
                    await vouch(events[0])
                ended = True
            if b'"sequence_number"' in frames:
                last_numbered = frames
            yield frames
    except Refusal as refusal:
        failure = refusal
    if not ended:
        numbers = _SEQUENCE.findall(last_numbered)
        yield closing_event(await conclude(failure), failure, int(numbers[-1]) + 1 if numbers else 0)


def closing_event(response: Json | None, failure: Refusal, sequence_number: int) -> bytes:
    if response is None:
        message = f"{failure.message} The response goes on in the background: retrieve it, or replay its stream."
        event: Json = {"type": "error", "code": failure.code, "message": message, "param": None}
    else:
        status = response["status"] if response["status"] in ("completed", "incomplete") else "failed"
        event = {"type": f"response.{status}", "response": response}
    return event_frame(event["type"], {**event, "sequence_number": sequence_number})
