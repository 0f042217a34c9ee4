"""For a middle tier: clients that are bound to one end user, and a stable place for each user in a pool."""

import hashlib
import os
import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .errors import InnkeepError
from .memory import Memories
from .responses import Answer, respond
from .transport import WORKFLOW_HEADER, Json, exchange, new_client, route
from .workflow import DEFAULT_TTL, Value, Workflow

if TYPE_CHECKING:
    import aiohttp
    from openai import AsyncOpenAI

USER_HEADER = "x-ms-user-identity"
Input = str | Sequence[Json]


@dataclass(frozen=True)
class SessionPool:
    """At most `size` shared sessions of an agent. A user always gets the same one, in any process."""

    size: int
    name: str = "pool"

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError("A pool needs a size of at least 1.")

    def session_for(self, user: str) -> str:
        """By rendezvous hashing, so a pool that grows by one session moves only the users who go to that one."""
        slot = max(range(self.size), key=lambda slot: hashlib.sha256(f"{slot}:{user}".encode()).digest())
        return f"{self.name}-{slot}"


class App:
    """A caller with the `delegate` role. It has no way to make a request but through `user`."""

    def __init__(
        self, endpoint: str, key: str | Callable[[], Awaitable[str]], *, ca: str | os.PathLike[str] | None = None
    ) -> None:
        """`key` is an API key, or a function that gives a fresh token. `ca` is the server's ca.pem."""
        self._endpoint, self._key = endpoint.rstrip("/"), key
        self._tls = ssl.create_default_context(cafile=ca)
        self._client: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> "App":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    def user(self, name: str) -> "User":
        return User(self, name)

    async def _token(self) -> str:
        return self._key if isinstance(self._key, str) else await self._key()

    def _connected(self) -> "aiohttp.ClientSession":
        # Idle connections go before the server would close them under a request.
        self._client = self._client or new_client(ssl=self._tls, keepalive_timeout=3)
        return self._client


class User:
    """Every request made through this names the user. No argument can remove or replace the header."""

    def __init__(self, app: App, name: str) -> None:
        if not (isinstance(name, str) and name and name.isprintable() and name == name.strip()):
            raise ValueError(f"{name!r} is not a user's id. Use 1 to 256 letters, digits and ._:-@")
        self._app, self._name = app, name

    @property
    def name(self) -> str:
        return self._name

    @property
    def headers(self) -> Mapping[str, str]:
        """For the `default_headers` of a stock client, such as FoundryAgent."""
        return MappingProxyType({USER_HEADER: self._name})

    async def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}) -> Any:
        if not path.startswith("/"):
            raise ValueError(f"The path {path!r} must start with a slash.")
        fixed = {"authorization": f"Bearer {await self._app._token()}", **self.headers}
        sent = {name.lower(): value for name, value in headers.items()} | fixed
        return await exchange(self._app._connected(), method, self._app._endpoint + path, body, sent)

    def openai(self, agent: str | None = None) -> "AsyncOpenAI":
        """The stock OpenAI client, for streaming and all else. The header is set last, as each request leaves."""
        from openai import AsyncOpenAI, DefaultAsyncHttpxClient

        async def name_the_user(request: Any) -> None:
            request.headers.update(self.headers)

        base = "/openai/v1" if agent is None else route("/agents/{}/endpoint/protocols/openai", agent)
        client = DefaultAsyncHttpxClient(verify=self._app._tls, event_hooks={"request": [name_the_user]})
        return AsyncOpenAI(base_url=self._app._endpoint + base, api_key=self._app._token, http_client=client)

    async def new_conversation(self) -> str:
        return str((await self.request("POST", "/openai/v1/conversations", {}))["id"])

    async def say(
        self,
        agent: str | None,
        input: Input,
        *,
        conversation: str | None = None,
        workflow: Workflow | None = None,
        pool: SessionPool | None = None,
        **fields: Any,
    ) -> Answer:
        """One turn. With no `agent`, the conversation's next one answers. `fields` go into the request's body."""
        headers = {WORKFLOW_HEADER: workflow.id} if workflow else {}
        if pool:
            headers["x-innkeep-session-sharing"] = "shared"
            fields["agent_session_id"] = pool.session_for(self._name)
        return await respond(self, agent, {"input": input, "conversation": conversation, **fields}, headers)

    async def converse(
        self, conversation: str, input: Input, *, first: str, workflow: Workflow | None = None, max_handoffs: int = 8
    ) -> list[Answer]:
        """Say something to whoever is next (at the start, `first`), and let each agent that is handed to answer."""
        path = route("/openai/v1/conversations/{}", conversation)
        state = await self.request("GET", path)
        answers: list[Answer] = []
        while len(answers) <= max_handoffs:
            agent, new = state["next_agent"] or first, [] if answers else input
            answers.append(await self.say(agent, new, conversation=conversation, workflow=workflow))
            state = await self.request("GET", path)
            if not state["handed_off_by"]:
                return answers
        way = " -> ".join(answer.agent for answer in answers)
        raise InnkeepError(f"The agents handed off more than {max_handoffs} times: {way}.", code="too_many_handoffs")

    async def new_workflow(
        self, name: str, values: Sequence[Value[Any]], *, ttl: timedelta = DEFAULT_TTL, conversation: str | None = None
    ) -> Workflow:
        """With a `conversation`, every turn in it has this workflow. Otherwise pass it to `say`."""
        return await Workflow.open(name, values, ttl=ttl, conversation=conversation, via=self)

    def workflow(self, workflow_id: str) -> Workflow:
        return Workflow(workflow_id, self)

    def memories(self, store: str) -> Memories:
        return Memories(store, self)
