"""Typed workflow state. The server decides who may write, from the credential; these classes only add the types."""

import asyncio
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .errors import NotFound, StaleVersion
from .transport import SANDBOX, Json, Transport, route

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T", bound="BaseModel")

OWNER = "@owner"
"""As a writer: the user's own client, not an agent."""
DEFAULT_TTL = timedelta(days=7)


@dataclass(frozen=True)
class Value(Generic[T]):
    """The declaration of one named value. Agents that share it import the same one."""

    name: str
    model: type[T]
    _: KW_ONLY
    writer: str
    readers: Sequence[str] = ()

    def declaration(self) -> Json:
        readers = [self.readers] if isinstance(self.readers, str) else list(self.readers)
        return {"schema": self.model.model_json_schema(), "writer": self.writer, "readers": readers}

    def parse(self, content: Any) -> T:
        # By way of JSON, where a strict model takes a date or a tuple as JSON has to write it.
        return self.model.model_validate_json(json.dumps(content))


@dataclass(frozen=True)
class Proposal(Generic[T]):
    id: str
    of: Value[T]
    value: T
    author: str
    evidence: list[Any]


@dataclass(frozen=True)
class Accepted(Proposal[T]):
    version: int


class Workflow:
    """One user's workflow. An agent gets one from `open` or `current`, an application from its `User`."""

    def __init__(self, id: str, via: Transport = SANDBOX) -> None:
        self.id, self._via = id, via

    @classmethod
    async def open(
        cls,
        name: str,
        values: Sequence[Value[Any]],
        *,
        ttl: timedelta = DEFAULT_TTL,
        conversation: str | None = None,
        via: Transport = SANDBOX,
    ) -> "Workflow":
        """The running turn's workflow of this name, which is created if there is none."""
        declared = {value.name: value.declaration() for value in values}
        if len(declared) < len(values):
            raise ValueError("Two values have the same name. Give each its own.")
        body = {"name": name, "values": declared, "ttl_seconds": ttl.total_seconds(), "conversation": conversation}
        return cls((await via.request("POST", "/workflows", body))["id"], via)

    @classmethod
    async def current(cls) -> "Workflow":
        """The workflow that came with the running turn: by a call, a handoff or the client's header."""
        return cls((await SANDBOX.request("GET", "/workflows/current"))["id"])

    async def get(self, of: Value[T]) -> Accepted[T] | None:
        accepted = (await self._via.request("GET", self._route("/values/{}", of.name)))["accepted"]
        return _accepted(of, accepted) if accepted else None

    async def propose(self, of: Value[T], value: T, *, evidence: Sequence[Any] = ()) -> Proposal[T]:
        """`evidence` is a list of anything that JSON holds. A proposal changes nothing until the writer accepts it."""
        grounds = [evidence] if isinstance(evidence, str) else list(evidence)
        body = {"value": value.model_dump(mode="json", by_alias=True, round_trip=True), "evidence": grounds}
        return _proposal(of, await self._via.request("POST", self._route("/values/{}:propose", of.name), body))

    async def proposal(self, of: Value[T], proposal_id: str) -> Proposal[T]:
        """As the server holds it, with its true author."""
        found = await self._via.request("GET", self._route("/proposals/{}", proposal_id))
        if found["name"] != of.name:
            raise NotFound(f"The proposal {proposal_id} is for {found['name']}, not for {of.name}.")
        return _proposal(of, found)

    async def proposals(self, of: Value[T]) -> list[Proposal[T]]:
        """Those that have not been accepted, oldest first: all for the writer, and its own for any other agent."""
        first = path = self._route("/proposals?name={}&order=asc&limit=100", of.name)
        waiting: list[Proposal[T]] = []
        while True:
            page = await self._via.request("GET", path)
            waiting += [_proposal(of, each) for each in page["data"] if each["version"] is None]
            if not page["has_more"]:
                return waiting
            path = f"{first}&after={page['last_id']}"

    async def accept(self, proposal: Proposal[T], *, if_version: int) -> Accepted[T]:
        """`if_version` is the version last read, or 0 if there was no value. Repeating an accept is harmless."""
        path = self._route("/values/{}:accept", proposal.of.name)
        body = {"proposal_id": proposal.id, "if_version": if_version}
        return _accepted(proposal.of, await self._via.request("POST", path, body))

    async def update(
        self, of: Value[T], change: Callable[[T | None], T], *, evidence: Sequence[Any] = (), attempts: int = 30
    ) -> Accepted[T]:
        """For the writer: read, change, propose and accept, and start over if another turn got there first."""
        attempt = 1
        while True:
            seen = await self.get(of)
            proposal = await self.propose(of, change(seen.value if seen else None), evidence=evidence)
            try:
                return await self.accept(proposal, if_version=seen.version if seen else 0)
            except StaleVersion:
                if attempt >= attempts:
                    raise
            await asyncio.sleep(random.uniform(0, min(0.01 * 2**attempt, 2)))
            attempt += 1

    def _route(self, rest: str, name: str) -> str:
        return route("/workflows/{}" + rest, self.id, name)


def _proposal(of: Value[T], wire: Json) -> Proposal[T]:
    return Proposal(wire["id"], of, of.parse(wire["value"]), wire["author"], wire["evidence"])


def _accepted(of: Value[T], wire: Json) -> Accepted[T]:
    return Accepted(**vars(_proposal(of, wire)), version=wire["version"])
