"""`innkeep invoke`."""

import json
import sys
from typing import Literal

from innkeep.cli import output
from innkeep.cli.options import AsJson, User
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client import Client, ClientError, turns
from innkeep.client.api import route


def invoke(
    agent: str,
    message: str,
    /,
    *,
    user: User = None,
    conversation: str | None = None,
    session: str | None = None,
    protocol: Literal["responses", "invocations"] | None = None,
    stream: bool = True,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Send an agent one message, and print its reply.

    Parameters
    ----------
    agent
        The agent's name.
    message
        The text, or for an Invocations agent the body. Give - to read it from standard input.
    conversation
        Continue this conversation, with its history and its session's files. Default: a new one.
    session
        Run in this session, with its files. An id that does not exist yet makes a session.
    protocol
        Default: responses, if the agent declares it.
    stream
        Print the reply as it comes.
    """
    body = sys.stdin.buffer.read() if message == "-" else message.encode(errors="surrogateescape")
    with target.client(user) as client:
        if (protocol or _declared_protocol(client, agent)) == "responses":
            _respond(client, agent, body, conversation, session, stream=stream and not as_json, as_json=as_json)
        elif conversation:
            raise ClientError("The Invocations protocol has no conversations. Continue with --session instead.")
        else:
            _invoke(client, agent, body, session)


def _declared_protocol(client: Client, agent: str) -> str:
    latest = client.call("GET", route("/agents/{}", agent))["versions"]["latest"] or {}
    declared = {record["protocol"] for record in latest.get("definition", {}).get("protocol_versions", ())}
    return "invocations" if declared == {"invocations"} else "responses"


def _respond(
    client: Client,
    agent: str,
    body: bytes,
    conversation: str | None,
    session: str | None,
    *,
    stream: bool,
    as_json: bool,
) -> None:
    try:
        message = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ClientError("The message is not UTF-8 text. To give an agent a file, use `innkeep files put`.") from None
    conversation = conversation or turns.new_conversation(client, agent)
    on_text = output.write if stream else None
    response = turns.respond(client, agent, message, session=session, conversation=conversation, on_text=on_text)
    if as_json:
        output.write_json(response)
    else:
        output.write("\n" if stream else turns.output_text(response) + "\n")
        place = f"Session {session}. " if (session := response.get("agent_session_id")) else ""
        output.say(f"{place}Continue with --conversation {conversation}", "dim")
    turns.require_completed(response)


def _invoke(client: Client, agent: str, body: bytes, session: str | None) -> None:
    path = route("/agents/{}/endpoint/protocols/invocations", agent)
    headers = {"content-type": _content_type(body)}
    with client.stream("POST", path, params={"agent_session_id": session}, content=body, headers=headers) as reply:
        output.write_bytes(reply.iter_bytes())
    output.say(f"\nContinue with --session {reply.headers.get('x-agent-session-id')}", "dim")


def _content_type(body: bytes) -> str:
    try:
        json.loads(body)
    except ValueError:
        return "text/plain"
    return "application/json"
