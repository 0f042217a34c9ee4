"""A server with 200 live sessions and 100,000 stored ones, beside an empty server, asked in turns."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial

from benchmarks.harness import AGENTS, Row, Server, interleaved, ms, serving
from innkeep.agents import versions
from innkeep.db import Connection, Database
from innkeep.db.tables.sessions import sessions
from innkeep.identity import callers, subjects
from innkeep.identity.authenticator import LOCAL_CALLER
from innkeep.sessions import records

LIVE, STORED, USERS, PAGE = 200, 100_000, 1000, 20
LISTING = "/agents/echo/endpoint/sessions"


def store_idle_sessions(db: Connection, users: int, each: int) -> None:
    """Rows as idle sessions leave them. Running so many through a sandbox would take hours."""
    version, caller_id = versions.get(db, "echo", "1"), callers.ensure_id(db, LOCAL_CALLER)
    owners = [subjects.ensure(db, caller_id, f"user-{number}") for number in range(users)]
    drafts = (records.draft(version, owner, records.Access.PRIVATE) for _ in range(each) for owner in owners)
    db.execute(sessions.insert(), [asdict(replace(draft, stopped_at=time.time())) for draft in drafts])


def _fill(server: Server, users: int, each: int, live: int) -> list[str]:
    def start(number: int) -> str:
        with closing(server.chat("echo", f"user-{number}")) as chat:
            return chat.respond({"input": "Hello"})["agent_session_id"]

    server.deploy(AGENTS / "echo")
    with Database(server.data) as database:
        database.write_now(store_idle_sessions, users, each)
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(start, range(live)))


def measure() -> Iterator[Row]:
    with serving(f"--max-sandboxes={LIVE}") as full, serving() as empty:
        started = {empty: _fill(empty, 1, PAGE, 1), full: _fill(full, USERS, STORED // USERS, LIVE)}
        running = f"\ninnkeep_sandboxes {LIVE}.0\n".encode()
        if running not in full.metrics():
            raise RuntimeError(f"This machine has no room for {LIVE} live sessions.")
        requests = {
            "turn": lambda server: partial(
                server.chat("echo", "user-0").respond, {"input": "Again", "agent_session_id": started[server][0]}
            ),
            "user's listing": lambda server: partial(server.caller("user-0").send, "GET", LISTING),
            "admin's listing": lambda server: partial(server.caller(None).send, "GET", LISTING),
        }
        for name, request_to in requests.items():
            loaded, alone = interleaved(request_to(full), request_to(empty), rounds=300)
            measured = f"{LIVE} live and {STORED:,} stored sessions: {name}"
            yield Row(measured, ms(loaded), f"{ms(alone)}, an empty server", f"{loaded / alone:.2f}x", "within 1.2x")
