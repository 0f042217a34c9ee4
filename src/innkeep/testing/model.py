"""An OpenAI-compatible upstream whose answers a test decides."""

import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RawReply:
    """An answer sent as it is: a failure, or anything that the model's format does not cover."""

    status: int
    body: Json


@dataclass(frozen=True)
class ModelRequest:
    method: str
    path: str
    headers: Mapping[str, str]
    body: Json

    @property
    def text(self) -> str:
        """The whole request, to search for what the model was or was not shown."""
        return json.dumps(self.body, ensure_ascii=False)


Answer = str | ToolCall | RawReply | Sequence[str | ToolCall]
Script = Callable[[ModelRequest], Answer]


class ScriptedModel:
    """Gives the answers queued by `say`, then asks `script`. With neither, it fails the call and says why."""

    def __init__(self, script: Script | None = None) -> None:
        self.script = script
        self.requests: list[ModelRequest] = []
        self._queued: deque[Answer] = deque()
        self._numbers = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"model": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def say(self, *answers: Answer) -> None:
        """Queue one answer for each coming call."""
        self._queued.extend(answers)

    def reset(self) -> None:
        self.script = None
        self.requests.clear()
        self._queued.clear()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def reply_to(self, request: ModelRequest) -> RawReply | list[Json]:
        """A whole reply, or the events of a stream."""
        self.requests.append(request)
        if self._queued:
            answer = self._queued.popleft()
        elif self.script:
            answer = self.script(request)
        else:
            message = "The scripted model has no answer. Queue one with `model.say(...)`, or set `model.script`."
            return RawReply(400, {"error": {"code": "unscripted", "message": message}})
        if isinstance(answer, RawReply):
            return answer
        parts = [answer] if isinstance(answer, str | ToolCall) else answer
        as_whole, as_events = (_chat, _chat_events) if "/chat/" in request.path else (_response, _response_events)
        whole = as_whole(next(self._numbers), request.body.get("model", ""), parts)
        return list(as_events(whole)) if request.body.get("stream") else RawReply(200, whole)


class _Handler(BaseHTTPRequestHandler):
    model: ScriptedModel
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or b"{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.model.reply_to(ModelRequest(self.command, self.path, headers, body))
        if isinstance(reply, RawReply):
            status, kind, content = reply.status, "application/json", json.dumps(reply.body)
        else:
            status, kind, content = 200, "text/event-stream", "".join(map(_frame, reply))
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content.encode())

    do_GET = do_DELETE = do_POST

    def log_message(self, *_: Any) -> None:
        pass


def _frame(event: Json) -> str:
    if "type" in event:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
    return f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n"  # a chat completion comes as one chunk


def _response(number: int, model: str, parts: Sequence[str | ToolCall]) -> Json:
    output: list[Json] = []
    for index, part in enumerate(parts):
        name = f"{number}_{index}"
        if isinstance(part, str):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content})
        else:
            output.append({"type": "function_call", "id": f"fc_{name}", "call_id": f"call_{name}", **_function(part)})
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in output],
    }


def _response_events(response: Json) -> Iterator[Json]:
    events: list[Json] = [{"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [part] = item["content"]
            empty: Json = {"content": []}
            place["content_index"] = 0
            steps = [
                {"type": "response.content_part.added", "part": {**part, "text": ""}},
                {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []},
                {"type": "response.output_text.done", "text": part["text"], "logprobs": []},
                {"type": "response.content_part.done", "part": part},
            ]
        else:
            empty = {"arguments": ""}
            steps = [
                {"type": "response.function_call_arguments.delta", "delta": item["arguments"]},
                {"type": "response.function_call_arguments.done", "name": item["name"], "arguments": item["arguments"]},
            ]
        begun = {**item, **empty, "status": "in_progress"}
        events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        events.extend({**step, **place} for step in steps)
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": response})
    return ({**event, "sequence_number": number} for number, event in enumerate(events))


def _chat(number: int, model: str, parts: Sequence[str | ToolCall]) -> Json:
    calls = [
        {"index": index, "id": f"call_{number}_{index}", "type": "function", "function": _function(call)}
        for index, call in enumerate(part for part in parts if isinstance(part, ToolCall))
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    identity = {"id": f"chatcmpl_{number}", "object": "chat.completion", "created": int(time.time()), "model": model}
    return {**identity, "choices": [choice]}


def _chat_events(completion: Json) -> Iterator[Json]:
    [choice] = completion["choices"]
    delta = {"index": 0, "delta": choice["message"], "finish_reason": choice["finish_reason"]}
    yield {**completion, "object": "chat.completion.chunk", "choices": [delta]}


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": json.dumps(dict(call.arguments))}
