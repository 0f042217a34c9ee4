"""Erasing, listing and finding users on a server with 100,000 of them, beside one with 1,000."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks.harness import Row, Server, interleaved, ms, seconds, serving
from innkeep.db import Connection, Database
from innkeep.db.tables.conversations import conversations, items, responses
from innkeep.db.tables.identity import subjects
from innkeep.identity.callers import ensure_id
from innkeep.ids import new_id

MANY, FEW = 100_000, 1_000
ROUNDS = 30
HEAVY = (1_000, 10_000)
_BATCH = 10_000


def _add_turns(db: Connection, names: list[str], turns: int) -> None:
    """Each user gets a conversation, with a response and two items for each turn."""
    caller, now = ensure_id(db, "app"), time.time()
    users = [{"id": new_id("user"), "user_name": name} for name in names]
    chats = [{"id": new_id("conv"), "owner_id": user["id"]} for user in users]
    owned = [{"subject_id": chat["owner_id"], "conversation_id": chat["id"]} for chat in chats] * turns
    answers = [{"id": new_id("caresp"), **owner} for owner in owned]
    said = [{**answer, "id": new_id("msg"), "response_id": answer["id"]} for answer in answers for _ in range(2)]
    db.execute(subjects.insert().values(caller_id=caller, created_at=now), users)
    times = {"created_at": now, "used_at": now}
    db.execute(conversations.insert().values(caller_id=caller, unclaimed=False, metadata={}, **times), chats)
    finished = {"conversation_seen": 0, "unfinished": False, "reserved": False, "recoveries": 0, "body": {}}
    db.execute(responses.insert().values(agent_name="echo", created_at=now, **finished), answers)
    db.execute(items.insert().values(is_output=False, body={"text": "word " * 30}), said)


def _fill(server: Server, users: int) -> None:
    with Database(server.data) as database:
        for start in range(0, users, _BATCH):
            database.write_now(_add_turns, [f"user-{n}" for n in range(start, min(start + _BATCH, users))], 1)
        for turns in HEAVY:
            database.write_now(_add_turns, [f"heavy-{turns}"], turns)


def _eraser(server: Server, names: Iterator[str]) -> Callable[[], None]:
    admin = server.caller(None)

    def erase() -> None:
        receipt = json.loads(admin.send("POST", "/users:erase", {"caller": "app", "user": next(names)}))
        assert receipt["erased"]["items"]

    return erase


def measure() -> Iterator[Row]:
    def row(name: str, many: float, few: float) -> Row:
        return Row(f"{name}, among {MANY:,} users", ms(many), f"{ms(few)}, among {FEW:,}", f"{many / few:.2f}x")

    with ExitStack() as stack:
        servers = {users: stack.enter_context(serving()) for users in (MANY, FEW)}
        for users, server in servers.items():
            _fill(server, users)
        erasers = [
            _eraser(server, (f"user-{n}" for n in random.Random(0).sample(range(users), 2 * ROUNDS)))
            for users, server in servers.items()
        ]
        yield row("Erase a user with one turn", *interleaved(*erasers, rounds=ROUNDS, warm_up=3))
        for turns in HEAVY:
            times = [seconds(_eraser(server, iter([f"heavy-{turns}"]))) for server in servers.values()]
            yield row(f"Erase a user with {turns:,} turns", *times)
        for name, path in {"List users": "/users", "Search names and find none": "/users?search=nobody"}.items():
            asks = [partial(server.caller(None).send, "GET", path) for server in servers.values()]
            yield row(name, *interleaved(*asks, rounds=ROUNDS, warm_up=3))
