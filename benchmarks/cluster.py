"""PostgreSQL and several servers: a warm turn, what it costs, a server's death, and a restart of the database.

Everything runs on this machine, over loopback, and PostgreSQL syncs each commit to disk.
"""

import http.client
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil
import psycopg

from benchmarks.harness import AGENTS, BUILD_CACHE, Caller, Row, Server, interleaved, mib, ms, serving
from innkeep.db import Database
from innkeep.identity import Role, keys
from tests.postgres import PostgresServer, fresh_database

ROUNDS = 200
SESSIONS = 8
MOST_LOAD_SECONDS = 60
PREFIX = "/agents/echo/endpoint/protocols/openai"

Turn = Callable[[], None]


class User:
    """One end user with one session, who may ask any server. Local keys would be good on one server only."""

    def __init__(self, name: str, key: str) -> None:
        self.name = name
        self._headers = {"authorization": f"Bearer {key}"}
        self.acknowledged: list[str] = []

    def on(self, server: Server) -> Turn:
        return partial(self._turn, server.caller(self.name, PREFIX))

    def lost(self, server: Server) -> int:
        caller, kept = server.caller(self.name, PREFIX), 0
        for response_id in self.acknowledged:
            with suppress(RuntimeError):
                stored = json.loads(caller.send("GET", f"/responses/{response_id}", headers=self._headers))
                kept += stored["status"] == "completed"
        return len(self.acknowledged) - kept

    def _turn(self, caller: Caller) -> None:
        response = caller.respond({"input": "Again", "agent_session_id": self.name}, self._headers)
        self.acknowledged.append(response["id"])


def new_key(server: Server) -> str:
    with Database(server.data) as database:
        return database.write_now(keys.create, "app", [Role.DELEGATE])


def measure() -> Iterator[Row]:
    with PostgresServer(durable=True) as postgres, ExitStack() as stack:
        url = fresh_database(postgres.url)
        first = stack.enter_context(serving(f"--database={url}"))
        second = stack.enter_context(Server(first.data, f"--build-cache={BUILD_CACHE}", f"--database={url}"))
        first.deploy(AGENTS / "echo")
        key, servers = new_key(first), (first, second)
        yield from _warm_turn(servers, key)
        yield from _costs(servers, key, postgres, url)
        yield _restart(servers, key, postgres)
        for number, victim in enumerate(servers):
            yield failover(victim, servers[1 - number], key, f"server {number + 1}")
            victim.start()


def _warm_turn(servers: tuple[Server, Server], key: str) -> Iterator[Row]:
    with serving() as embedded:
        embedded.deploy(AGENTS / "echo")
        ana = User("ana", key)
        turns = User("ana", new_key(embedded)).on(embedded), *map(ana.on, servers)
        sqlite, held, passed_on = interleaved(*turns, rounds=ROUNDS)
    yield Row("Warm turn on PostgreSQL", ms(held), f"{ms(sqlite)} on SQLite", f"{held / sqlite:.2f}x", "at most 1.5x")
    yield Row(
        "The same, through another server", ms(passed_on), f"{ms(held)} at the holder", f"{passed_on / held:.2f}x"
    )


def _costs(servers: tuple[Server, Server], key: str, postgres: PostgresServer, url: str) -> Iterator[Row]:
    def used() -> tuple[float, float, int]:
        with psycopg.connect(url) as connection:
            [(size,)] = connection.execute("SELECT pg_database_size(current_database())")
        processes = psutil.Process(postgres.pid).children()
        return sum(each.cpu_seconds() for each in servers), sum(map(_cpu_seconds, processes)), size

    def each_turn(turn: Turn) -> list[float]:
        turn()
        before = used()
        for _ in range(ROUNDS):
            turn()
        return [(after - start) / ROUNDS for start, after in zip(before, used(), strict=True)]

    server = servers[0]
    (own, database, size), (both, _, _) = map(each_turn, map(User("bo", key).on, servers))
    yield Row("CPU for a turn: the servers", ms(own), f"{ms(both)} through another server", "")
    yield Row("CPU for a turn: PostgreSQL", ms(database), "", "")
    yield Row("Database space for a short turn", f"{size / 1024:.1f} KiB", "", "")

    held = _memory(server)
    for number in range(SESSIONS):
        User(f"resident-{number}", key).on(server)()
    yield Row("Memory for a live session", mib((_memory(server) - held) / SESSIONS), "", "")


def _cpu_seconds(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        return float(sum(process.cpu_times()[:2]))
    return 0


def _memory(server: Server) -> int:
    """Of the server and its sandboxes, with shared pages counted once."""
    root = psutil.Process(server.pid)
    return sum(process.memory_full_info().pss for process in (root, *root.children(recursive=True)))


@contextmanager
def _load(turns: list[Turn]) -> Iterator[Counter[str]]:
    """Repeats each turn until the block ends, and counts how those that failed did."""
    failures: Counter[str] = Counter()
    over, deadline = threading.Event(), time.monotonic() + MOST_LOAD_SECONDS

    def repeat(turn: Turn) -> None:
        while not over.wait(0.05) and time.monotonic() < deadline:
            try:
                turn()
            except RuntimeError as error:
                failures["503" if " gave 503" in str(error) else "other"] += 1
            except (OSError, http.client.HTTPException):
                failures["other"] += 1
                return

    with ThreadPoolExecutor(len(turns)) as threads:
        running = [threads.submit(repeat, turn) for turn in turns]
        try:
            time.sleep(2)
            yield failures
        finally:
            over.set()
    for each in running:
        each.result()


def _seated(servers: tuple[Server, Server], key: str, label: str) -> tuple[list[User], list[Turn]]:
    """Half of the users have their sandbox on each server, and half of each half come through the other."""
    users = [User(f"{label.replace(' ', '-')}-{number}", key) for number in range(SESSIONS)]
    for number, user in enumerate(users):
        user.on(servers[number % 2])()
    return users, [user.on(servers[number // 2 % 2]) for number, user in enumerate(users)]


def _restart(servers: tuple[Server, Server], key: str, postgres: PostgresServer) -> Row:
    def sandboxes() -> set[int]:
        return {child.pid for server in servers for child in psutil.Process(server.pid).children(recursive=True)}

    users, turns = _seated(servers, key, "restart")
    with _load(turns) as failures:
        before = sandboxes()
        postgres.stop()
        time.sleep(8)
        postgres.start()
        time.sleep(3)
    ended, lost = len(before - sandboxes()), sum(user.lost(servers[0]) for user in users)
    result = f"{failures['other']} other failures, {lost} writes lost, {ended} sandbox processes ended"
    return Row("The database is away for 8 s, under load", f"{failures['503']} 503s", "", result, "only 503s")


def failover(victim: Server, survivor: Server, key: str, label: str) -> Row:
    users, turns = _seated((victim, survivor), key, label)
    with _load(turns), ThreadPoolExecutor(SESSIONS) as threads:
        killed_at = time.monotonic()
        victim.kill()
        list(threads.map(lambda user: user.on(survivor)(), users))
        took = time.monotonic() - killed_at
    writes, lost = sum(len(user.acknowledged) for user in users), sum(user.lost(survivor) for user in users)
    measure = f"SIGKILL of {label} under load, until all its sessions answer"
    return Row(measure, f"{took:.1f} s", "", f"{lost} of {writes} acknowledged turns lost", "10 s, none lost")
