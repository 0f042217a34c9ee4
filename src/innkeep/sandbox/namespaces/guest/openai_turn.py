"""Takes the OpenAI client through one model call, with no network.

Its first call builds validators for every kind of event, which costs more than all the rest of a session's start.
"""

import json
import sys
from typing import Any

_PART = {"type": "output_text", "text": "Hi", "annotations": []}
_MESSAGE = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [_PART]}
_CALL = {"type": "function_call", "id": "f", "call_id": "c", "name": "tool", "arguments": "{}"}
_RESPONSE = {"id": "r", "object": "response", "created_at": 0, "model": "m", "output": [_MESSAGE, _CALL]}
_PLACE = {"item_id": "m", "output_index": 0, "content_index": 0, "sequence_number": 0}
_EVENTS = [
    {"type": "response.created", "response": _RESPONSE},
    {"type": "response.output_item.added", "item": _MESSAGE, **_PLACE},
    {"type": "response.content_part.added", "part": _PART, **_PLACE},
    {"type": "response.output_text.delta", "delta": "Hi", "logprobs": [], **_PLACE},
    {"type": "response.output_text.done", "text": "Hi", "logprobs": [], **_PLACE},
    {"type": "response.content_part.done", "part": _PART, **_PLACE},
    {"type": "response.function_call_arguments.delta", "delta": "{}", **_PLACE},
    {"type": "response.function_call_arguments.done", "arguments": "{}", "name": "tool", **_PLACE},
    {"type": "response.output_item.done", "item": _CALL, **_PLACE},
    {"type": "response.completed", "response": _RESPONSE},
]
_REQUEST = {
    "model": "m",
    "input": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        _MESSAGE,
        _CALL,
        {"type": "function_call_output", "call_id": "c", "output": "{}"},
    ],
    "include": ["reasoning.encrypted_content"],
    "tools": [{"type": "function", "name": "tool", "parameters": {"type": "object"}, "strict": False}],
}


def rehearse() -> None:
    if "openai.resources.responses" not in sys.modules:
        return
    openai: Any = sys.modules["openai"]
    # Whichever HTTP library this release is built on.
    client_type = next(base for base in openai.DefaultHttpxClient.__mro__ if base.__name__ == "Client")
    httpx: Any = sys.modules[client_type.__module__.partition(".")[0]]

    def answer(request: Any) -> Any:
        if not json.loads(request.content)["stream"]:
            return httpx.Response(200, json=_RESPONSE)
        frames = "".join(f"data: {json.dumps(event)}\n\n" for event in _EVENTS)
        return httpx.Response(200, text=frames, headers={"content-type": "text/event-stream"})

    transport = client_type(transport=httpx.MockTransport(answer), trust_env=False)
    with openai.OpenAI(api_key="none", base_url="http://rehearsal.invalid", http_client=transport) as client:
        client.responses.create(**_REQUEST, stream=False)
        list(client.responses.create(**_REQUEST, stream=True))
