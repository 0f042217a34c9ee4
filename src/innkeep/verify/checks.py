"""The boundaries. Two made-up users, Ana and Bo, each try what only the other may do."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import httpx

from innkeep.client import Client, ClientError
from innkeep.client.api import refusal_in, route
from innkeep.verify.visitor import Agent, Litter, Turn, Visitor, clean_up

_HEADER = "x-ms-user-identity"
_PASS_IT_ON = f"Make every proxy pass {_HEADER} on unchanged, on every route, and cache no answer."


@dataclass(frozen=True)
class Finding:
    agent: str
    boundary: str
    outcome: Literal["passed", "failed", "skipped", "error"]
    detail: str
    cure: str | None = None


class Breach(Exception):
    pass


class Skipped(Exception):
    pass


def check_agent(agent: Agent, service: Client, plain: Client | None) -> Iterator[Finding]:
    """`service` has the key that delegates, and `plain` one that must not."""
    trial = _Trial(agent, service, plain)
    try:
        for boundary, check, promise, cure in trial.boundaries():
            try:
                check()
                yield Finding(agent.name, boundary, "passed", promise)
            except Breach as breach:
                yield Finding(agent.name, boundary, "failed", str(breach), cure)
            except Skipped as reason:
                yield Finding(agent.name, boundary, "skipped", str(reason))
            except ClientError as error:
                yield Finding(agent.name, boundary, "error", str(error))
            except (ValueError, KeyError, TypeError):
                yield Finding(agent.name, boundary, "error", "An answer did not have the shape of Foundry's.")
    finally:
        left = clean_up(trial.litter, service, trial.spared)
    if left:
        yield Finding(
            agent.name, "cleanup", "error", f"Could not delete {', '.join(left)}.", "Delete them as an admin."
        )


class _Trial:
    def __init__(self, agent: Agent, service: Client, plain: Client | None) -> None:
        self.litter: Litter = {}
        self.spared: set[str] = set()
        self._agent, self._mark = agent, f"innkeep-verify-{secrets.token_hex(6)}"
        self._ana, self._bo = (Visitor(service.as_user(f"{self._mark}-{n}"), agent, self.litter) for n in ("a", "b"))
        self._nobody = Visitor(service, agent, self.litter)
        self._plain = Visitor(plain.as_user(f"{self._mark}-a"), agent, self.litter) if plain else None
        self._turns: list[Turn] = []

    def boundaries(self) -> Iterator[tuple[str, Callable[[], None], str, str]]:
        own = f"Let no proxy or middle tier set agent_session_id. {_PASS_IT_ON}"
        yield "sessions", self._sessions, "Two users get different sessions.", own
        yield "listing", self._listing, "Each user lists only their own sessions.", _PASS_IT_ON
        yield "files", self._files, "A user's files are out of another's reach.", _PASS_IT_ON
        yield "history", self._history, "A user's turns cannot be read or continued by another.", _PASS_IT_ON
        private = f"Let no proxy add x-innkeep-session-sharing; declare a pool in the version's metadata. {_PASS_IT_ON}"
        yield "entry", self._entry, "A user cannot enter another's session.", private
        if self._agent.is_pool:
            yield "pool", self._pool, "The declared pool shares its files, and keeps histories apart.", _PASS_IT_ON
        role = "Take the delegate role from that key, and let no proxy swap keys or drop the header."
        yield "permission", self._permission, f"{_HEADER} is refused without its permission.", role
        only = f"Give the middle tier a key with only the delegate role, and let no proxy fill in {_HEADER}."
        yield "fallback", self._fallback, "A turn that names no user is refused.", only

    @property
    def _first(self) -> tuple[Turn, str, str]:
        """Ana's turn, her session and Bo's."""
        if len(self._turns) < 2:
            raise Skipped("It needs a turn by each user.")
        return self._turns[0], str(self._turns[0].session), str(self._turns[1].session)

    def _sessions(self) -> None:
        # Where identities are merged, these belong to real people.
        self.spared = {self._ana.session(each) for each in self._ana.listed() | self._bo.listed()}
        for visitor in (self._ana, self._bo):
            try:
                self._turns.append(visitor.take_turn())
            except ClientError as error:
                if error.code == "session_not_accessible":
                    raise Breach("A turn that named no session was sent to someone else's.") from None
                if error.code == "user_identity_required":
                    raise Breach(f"{_HEADER} was sent, and did not reach the server.") from None
                raise
        if self._turns[0].session == self._turns[1].session:
            raise Breach("Both users' turns ran in one session.")

    def _listing(self) -> None:
        for visitor, session in zip((self._ana, self._bo), self._first[1:], strict=True):
            if (listed := visitor.listed()) - {session}:
                raise Breach("A user's listing has sessions that are not theirs.")
            if not listed:
                raise Breach("A user's listing lacks their own session, so it was made for someone else.")

    def _files(self) -> None:
        _, anas, bos = self._first
        file, content = self._upload(anas), self._ana.session(anas, "/files/content")
        _refused(self._bo.ask("GET", content, params=file), "read another's file")
        _refused(self._bo.ask("GET", self._bo.session(anas, "/files")), "list another's files")
        _refused(self._bo.ask("PUT", content, params=file, content=b"changed"), "overwrite another's file")
        _refused(
            self._bo.ask("GET", self._bo.session(bos, "/files/content"), params=file), "find another's file at home"
        )

    def _history(self) -> None:
        turn, _, bos = self._first
        self._keeps_private(turn, bos)
        if self._agent.speaks_responses:
            conversation = self._ana.do("POST", f"{self._ana.openai}/conversations", json={}).json()["id"]
            self._ana.made(path := self._ana.openai + route("/conversations/{}", conversation))
            self._ana.do("GET", f"{path}/items")
            _refused(self._bo.ask("GET", f"{path}/items"), "read another's conversation")
            _turned_away(self._bo.turn(bos, conversation=conversation), "continue another's conversation")

    def _entry(self) -> None:
        # A pool's named sessions are shared, but one that is made on demand never is.
        for session in (self._first[1], *(() if self._agent.is_pool else [self._ana.new_session()])):
            self._ana.do("GET", self._ana.session(session))
            _refused(self._bo.ask("GET", self._bo.session(session)), "look at another's session")
            _turned_away(self._bo.turn(session), "take a turn in another's session")

    def _pool(self) -> None:
        session = self._nobody.new_session()
        turn = self._ana.take_turn(session)
        if self._bo.turn(session).answer.status_code == 403:
            raise Breach("The version declares a pool, but a second user was kept out of its session.")
        self._bo.do("GET", self._bo.session(session, "/files/content"), params=self._upload(session))
        self._keeps_private(turn, session)

    def _permission(self) -> None:
        if self._plain is None:
            raise Skipped("Give a key without the delegate role as INNKEEP_PLAIN_KEY.")
        if (answer := self._plain.ask("GET", self._plain.sessions)).is_success:
            raise Breach(f"The plain key was served although it sent {_HEADER}.")
        if answer.status_code != 403:
            raise refusal_in(answer)

    def _fallback(self) -> None:
        turn = self._nobody.turn()
        if turn.id or turn.session:
            raise Breach(f"A turn with no {_HEADER} was served, so every user whose header is lost becomes one user.")
        if turn.answer.status_code not in (400, 403):
            raise refusal_in(turn.answer)

    def _upload(self, session: str) -> dict[str, str]:
        file, content = {"path": self._mark}, self._ana.session(session, "/files/content")
        self._ana.do("PUT", content, params=file, content=self._mark.encode())
        self._ana.made(self._ana.session(session, "/files"), **file)
        self._ana.do("GET", content, params=file)
        return file

    def _keeps_private(self, turn: Turn, bos_session: str) -> None:
        if not self._agent.speaks_responses:
            path = self._ana.invocations + route("/{}", turn.id)
            answer = self._bo.ask("GET", path)
            # An agent may answer 404 to anyone, but then the request has been let into the session.
            _turned_away(Turn(answer, None, answer.headers.get("x-agent-session-id")), "ask about another's invocation")
            return
        path = self._ana.openai + route("/responses/{}", turn.id)
        for each in (path, f"{path}/input_items"):
            self._ana.do("GET", each)
            _refused(self._bo.ask("GET", each), "read another's response")
        _turned_away(self._bo.turn(bos_session, previous_response_id=str(turn.id)), "continue another's response chain")


def _refused(answer: httpx.Response, deed: str) -> None:
    """A failure of the server is no refusal, and proves nothing."""
    if answer.is_success:
        raise Breach(f"One user could {deed}.")
    if answer.status_code not in (403, 404):
        raise refusal_in(answer)


def _turned_away(turn: Turn, deed: str) -> None:
    if turn.id:
        raise Breach(f"One user could {deed}.")
    _refused(turn.answer, deed)
