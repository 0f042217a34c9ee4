"""One turn of an agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .errors import InnkeepError
from .transport import Json, Transport


@dataclass(frozen=True)
class Answer:
    agent: str
    text: str
    id: str
    session_id: str | None
    response: Json = field(repr=False)
    """The whole response object."""


async def respond(transport: Transport, agent: str | None, body: Json, headers: Mapping[str, str]) -> Answer:
    """With no `agent`, the conversation's next one answers. A response that did not complete is an error."""
    named = {} if agent is None else {"agent_reference": {"type": "agent_reference", "name": agent}}
    given = {name: value for name, value in body.items() if value is not None}
    response = await transport.request("POST", "/openai/v1/responses", given | named, headers)
    agent = agent or response["agent_reference"]["name"]
    if response["status"] != "completed":
        reason = (response.get("error") or {}).get("message") or response.get("incomplete_details") or "no reason given"
        raise InnkeepError(f"The response of {agent} is {response['status']}: {reason}", code="agent_failed")
    messages = [item for item in response["output"] if item.get("type") == "message"]
    text = "".join(part.get("text") or "" for message in messages for part in message["content"])
    return Answer(agent, text, response["id"], response.get("agent_session_id"), response)
