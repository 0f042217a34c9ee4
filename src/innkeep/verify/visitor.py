"""One identity's requests to one agent. It remembers what it makes, in order to delete exactly that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from innkeep.client import Client, ClientError
from innkeep.client.api import Json, openai_route, refusal_in, route, session_route

GREETING = "Hello. This is an automated check; answer in one word."
_PREVIEW = {"foundry-features": "HostedAgents=V1Preview"}


@dataclass(frozen=True)
class Agent:
    name: str
    speaks_responses: bool
    is_pool: bool


@dataclass(frozen=True)
class Turn:
    answer: httpx.Response
    session: str | None
    id: str | None
    """The response's or the invocation's. Set if the agent was reached, whatever it then said."""


Litter = dict[str, tuple[Client, Json]]
"""Paths to delete, each with who made it and its query."""


def find_agents(client: Client, names: Sequence[str]) -> list[Agent]:
    """The named agents, or every hosted one that can take a turn."""
    named = [client.call("GET", route("/agents/{}", name), headers=_PREVIEW) for name in names]
    agents = []
    for found in named or client.items("/agents"):
        latest = found["versions"]["latest"] or {}
        definition = latest.get("definition", {})
        if definition.get("kind") != "hosted":
            if names:
                raise ClientError(f"{found['name']} is not a hosted agent, so it has no sessions to check.")
        elif names or (latest.get("status") == "active" and found.get("state") != "disabled"):
            protocols = [each["protocol"] for each in definition.get("protocol_versions") or ()]
            is_pool = (latest.get("metadata") or {}).get("session_sharing", "").strip().lower() == "shared"
            agents.append(Agent(found["name"], "responses" in protocols or not protocols, is_pool))
    if not agents:
        raise ClientError("The deployment has no active hosted agent to check. Deploy one first.")
    return agents


class Visitor:
    def __init__(self, client: Client, agent: Agent, litter: Litter) -> None:
        self._client, self._agent, self._litter = client, agent, litter
        self.sessions = route("/agents/{}/endpoint/sessions", agent.name)
        self.openai = openai_route(agent.name)
        self.invocations = route("/agents/{}/endpoint/protocols/invocations", agent.name)

    def ask(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The answer, whatever its status."""
        return self._client.request(method, path, headers=_PREVIEW, any_status=True, **options)

    def do(self, method: str, path: str, **options: Any) -> httpx.Response:
        """What must work, or else a refusal of the other user would prove nothing."""
        return self._client.request(method, path, headers=_PREVIEW, **options)

    def listed(self) -> set[str]:
        return {
            each["agent_session_id"] for each in self.do("GET", self.sessions, params={"limit": 100}).json()["data"]
        }

    def session(self, session: str, rest: str = "") -> str:
        return session_route(self._agent.name, session) + rest

    def turn(self, session: str | None = None, **fields: str) -> Turn:
        chosen = {"agent_session_id": session} if session else {}
        body: Json = {}
        if self._agent.speaks_responses:
            answer = self.ask("POST", f"{self.openai}/responses", json={"input": GREETING, **chosen, **fields})
            body = answer.json() if answer.is_success else {}
            if turn_id := body.get("id"):
                self.made(f"{self.openai}{route('/responses/{}', turn_id)}")
        else:
            answer = self.ask("POST", self.invocations, params=chosen, json={"message": GREETING})
            turn_id = answer.headers.get("x-agent-invocation-id")
        seated = body.get("agent_session_id") or answer.headers.get("x-agent-session-id")
        if seated and seated != session and answer.headers.get("x-innkeep-session") != "existing":
            self.made(self.session(seated))
        return Turn(answer, seated, turn_id)

    def take_turn(self, session: str | None = None) -> Turn:
        turn = self.turn(session)
        if not (turn.id and turn.session):
            raise refusal_in(turn.answer)
        return turn

    def new_session(self) -> str:
        session: str = self.do("POST", self.sessions, json={}).json()["agent_session_id"]
        self.made(self.session(session))
        return session

    def made(self, path: str, /, **query: str) -> None:
        self._litter.setdefault(path, (self._client, query))


def clean_up(litter: Litter, service: Client, spared: set[str]) -> list[str]:
    """Delete what was made, newest first, and return what is left. A pool's session is its caller's to delete."""

    def deleted(client: Client, path: str, query: Json) -> bool:
        with suppress(ClientError):
            answer = client.request("DELETE", path, params=query, headers=_PREVIEW, any_status=True)
            return answer.is_success or answer.status_code == 404
        return False

    return [
        path
        for path, (maker, query) in reversed(litter.items())
        if path not in spared and not (deleted(maker, path, query) or deleted(service, path, query))
    ]
