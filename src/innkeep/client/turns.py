"""One turn of the Responses protocol."""

from collections.abc import Callable

from innkeep.client.api import Client, Json, openai_route
from innkeep.client.connection import ClientError

_ENDINGS = ("response.completed", "response.failed", "response.incomplete", "response.cancelled")


def new_conversation(client: Client, agent: str) -> str:
    return str(client.call("POST", f"{openai_route(agent)}/conversations", json={})["id"])


def respond(
    client: Client,
    agent: str,
    message: str,
    *,
    session: str | None = None,
    conversation: str | None = None,
    on_text: Callable[[str], None] | None = None,
) -> Json:
    """The response, whatever its status. With `on_text`, it is streamed and its text is passed on as it comes."""
    given = {"input": message, "agent_session_id": session, "conversation": conversation}
    body = {name: value for name, value in given.items() if value is not None}
    path = f"{openai_route(agent)}/responses"
    if on_text is None:
        return client.call("POST", path, json=body)

    response: Json | None = None
    problem, streamed = "The stream ended before the response did. `innkeep logs` may say why.", False
    for event in client.events("POST", path, json=body | {"stream": True}):
        if event.get("type") == "response.output_text.delta":
            streamed = True
            on_text(event["delta"])
        elif event.get("type") in _ENDINGS:
            response = event["response"]
        elif event.get("type") == "error":
            problem = event.get("message") or (event.get("error") or {}).get("message") or problem
    if response is None:
        raise ClientError(problem)
    if not streamed:
        on_text(output_text(response))
    return response


def output_text(response: Json) -> str:
    messages = (item for item in response.get("output") or () if item.get("type") == "message")
    return "".join(part.get("text") or part.get("refusal") or "" for item in messages for part in item["content"])


def require_completed(response: Json) -> Json:
    if response.get("status") != "completed":
        reason = (response.get("error") or {}).get("message") or response.get("incomplete_details") or "no reason given"
        raise ClientError(f"The response is {response.get('status')}: {reason}")
    return response
