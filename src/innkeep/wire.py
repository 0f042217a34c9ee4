"""The vocabulary that requests and answers share: JSON, checked fields, event frames and replies."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, StringConstraints, ValidationError
from pydantic_core import from_json, to_json

from innkeep.errors import BadGateway, Invalid

Json = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

MAX_BODY_BYTES = 32 << 20
EVENT_STREAM = "text/event-stream"

# PostgreSQL cannot hold NUL in a text column.
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
Id = Annotated[Text, StringConstraints(min_length=1, max_length=256)]
Metadata = Annotated[
    dict[Annotated[str, StringConstraints(max_length=64)], Annotated[str, StringConstraints(max_length=512)]],
    Field(max_length=16),
]


def parse_json(data: bytes | str, what: str = "The request body") -> Any:
    encoded = data.encode() if isinstance(data, str) else data
    try:
        return from_json(encoded.removeprefix(BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise Invalid(f"{what} is not valid JSON in UTF-8: {error}.", code="invalid_json") from None


def validated(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid_fields(error.errors()) from None


def invalid_fields(errors: Iterable[Mapping[str, Any]]) -> Invalid:
    problems = [(".".join(map(str, error["loc"])), error["msg"]) for error in errors][:5]
    message = "; ".join(f"{field or 'body'}: {problem}" for field, problem in problems)
    return Invalid(f"The request is not valid. {message}.", param=problems[0][0] or None)


@dataclass(frozen=True)
class Reply:
    """What an agent or a model answered, on its way to whoever asked."""

    status: int
    headers: Mapping[str, str]
    body: bytes | AsyncIterator[bytes]


async def guarded_chunks(
    read: Callable[[], Awaitable[bytes]], guard: Callable[[], AbstractAsyncContextManager[None]]
) -> AsyncIterator[bytes]:
    """Each read has a guard of its own: a reader may leave at any chunk, so none is open across the yield."""
    while True:
        async with guard():
            chunk = await read()
        if not chunk:
            return
        yield chunk


async def read_whole(chunks: AsyncIterable[bytes]) -> bytes:
    """Read an agent's or a model's answer, which may be endless."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        _check_answer_size(body)
    return bytes(body)


async def event_frames(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Regroup an event stream so that each piece holds whole events only; a torn last event is dropped."""
    pending = bytearray()
    async for chunk in chunks:
        searched = max(len(pending) - 2, 0)
        pending += chunk
        end = max(_end_of_last(pending, blank_line, searched) for blank_line in (b"\n\n", b"\n\r\n"))
        if end:
            yield bytes(pending[:end])
            del pending[:end]
        _check_answer_size(pending)


def events_in(frames: bytes) -> list[Json]:
    """The JSON objects among some whole events. Comments and `[DONE]` are passed over."""
    events = []
    for frame in frames.replace(b"\r\n", b"\n").split(b"\n\n"):
        data = b"\n".join(line[5:] for line in frame.split(b"\n") if line.startswith(b"data:")).strip()
        if data.startswith(b"{"):
            try:
                events.append(from_json(data))
            except ValueError as error:
                raise BadGateway(f"A streamed event is not valid JSON: {error}.") from None
    return events


def event_frame(name: str, data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), to_json(data))


def _end_of_last(buffer: bytearray, mark: bytes, start: int) -> int:
    position = buffer.rfind(mark, start)
    return position + len(mark) if position >= 0 else 0


def _check_answer_size(buffer: bytearray) -> None:
    if len(buffer) > MAX_BODY_BYTES:
        raise BadGateway(f"One answer or event is over the limit of {MAX_BODY_BYTES >> 20} MiB.")
