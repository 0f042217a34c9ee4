"""Search time in large stores, beside LangGraph and mem0. The stores are filled with LoCoMo's turns, over and over.

python -m benchmarks.memory_speed LOCOMO.json
"""

import asyncio
import itertools
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import uvloop

from benchmarks.harness import Row, Server, interleaved, mib, ms, print_table, seconds, serving
from benchmarks.memory_locomo import RESULTS, load
from benchmarks.memory_peers import LangGraph, Mem0, embed, embedded
from benchmarks.memory_recall import DEFINITION, search
from innkeep.db import Connection, Database
from innkeep.db.tables.identity import subjects as subject_rows
from innkeep.db.tables.memory import memory_scopes
from innkeep.identity import callers, subjects
from innkeep.identity.authenticator import LOCAL_CALLER
from innkeep.memory import stores
from innkeep.memory.access import Address, Asker, Use
from innkeep.memory.embedding import pack
from innkeep.memory.index import Query
from innkeep.memory.service import Memories
from innkeep.models.upstream import Upstream
from innkeep.settings import Settings

STORE = "large"


def _user(number: int) -> str:
    return f"user{number:06}"


def _contents(texts: list[str], users: int, each: int) -> Iterator[tuple[str, str]]:
    return zip((_user(n) for n in range(users) for _ in range(each)), itertools.cycle(texts))


def _fill(db: Connection, texts: list[str], users: int, each: int) -> None:
    """The rows that `create_memory` writes, a user to a scope."""
    store = stores.create(db, stores.NewStore(name=STORE, definition=DEFINITION))
    caller_id, names = callers.ensure_id(db, LOCAL_CALLER), list(map(_user, range(users)))
    db.execute(
        subject_rows.insert(), [{"id": n, "caller_id": caller_id, "user_name": n, "created_at": 0} for n in names]
    )
    scope = {"store_id": store.id, "label": "", "revision": 1}
    db.execute(memory_scopes.insert(), [{"id": name, "subject_id": name, **scope} for name in names])
    packed = {text: pack(np.array(embedded(text))) for text in texts}
    db.connection.executemany(
        "INSERT INTO memories (id, scope_id, content, vector, updated_at, kind, extracted, created_at, version, writer)"
        " VALUES (?, ?, ?, ?, ?, 'user_profile', 0, 1, 1, 'benchmark')",
        ((f"mem_{n:032}", user, text, packed[text], n) for n, (user, text) in enumerate(_contents(texts, users, each))),
    )


def _filled(cleanup: ExitStack, texts: list[str], users: int, each: int) -> tuple[Server, Database]:
    server = cleanup.enter_context(serving())
    database = cleanup.enter_context(Database(server.data))
    database.write_now(_fill, texts, users, each)
    asyncio.run(database.scrub())
    return server, database


async def _in_process(database: Database, peer: LangGraph, questions: list[str]) -> list[list[float]]:
    """The service's own path: authorise, check the scope's revision, rank. Each scope is searched twice."""
    upstream = Upstream(Settings())
    memories, medians = Memories(Settings(), database, upstream), []
    for _ in range(2):
        times = []
        for user in map(_user, range(1000)):
            question = random.choice(questions)
            query = Query(question, np.array(embedded(question), np.float32))
            address = Address(
                Asker.for_agent("benchmark", database.read_now(subjects.by_id, user), granted=True), STORE
            )
            began = time.perf_counter()
            found = await memories.recall.search(await memories.open(address, Use.READ), query, RESULTS)
            times.append((time.perf_counter() - began, seconds(partial(peer.search, user, question))))
            assert len(found) == RESULTS
        medians.append([median(column) for column in zip(*times, strict=True)])
    await memories.close()
    await upstream.close()
    return medians


def _over_https(server: Server, users: int, questions: list[str]):
    caller = server.caller(_user(0))

    def one_search() -> None:
        caller._headers["x-ms-user-identity"] = _user(random.randrange(users))
        assert len(search(caller, STORE, "{{$userId}}", random.choice(questions))) == RESULTS

    return one_search


def measure(path: Path) -> Iterator[Row]:
    random.seed(0)
    conversation = load(path)[0]
    texts, questions = conversation.turns, [question for question, _ in conversation.questions]
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        server, database = _filled(cleanup, texts, 1000, 100)
        cold, warm = uvloop.run(_in_process(database, LangGraph(folder, _contents(texts, 1000, 100)), questions))
        for name, (ours, peer), target in (("cached", warm, "at least 2x"), ("not yet cached", cold, "")):
            name = f"Search in process, 100,000 memories in 1,000 scopes, {name}"
            yield Row(
                name, f"{ours * 1000:.2f} ms", f"LangGraph {peer * 1000:.2f} ms", f"{peer / ours:.2f}x as fast", target
            )

        huge, _ = _filled(cleanup, texts, 100_000, 10)
        searches = _over_https(server, 1000, questions), _over_https(huge, 100_000, questions)
        large, largest = interleaved(*searches, rounds=300, warm_up=1500)
        beside, cap = f"{ms(large)} with 100,000", f"at most 1.5x; cache at most {Settings().memory_cache_mb} MiB"
        result = f"{largest / large:.2f}x; server {mib(huge.resident_bytes())}"
        yield Row("Search over HTTPS, 1,000,000 memories in 100,000 scopes", ms(largest), beside, result, cap)

        mem0 = Mem0(folder, _contents(texts, 1000, 100), embed)
        ours, peer = interleaved(
            lambda: [searches[0]() for _ in range(10)],
            lambda: mem0.search(_user(random.randrange(1000)), random.choice(questions)),
            rounds=5,
            warm_up=1,
        )
        name = "Search over HTTPS, embedding included, 100,000 memories"
        yield Row(
            name, ms(ours / 10), f"mem0 in process {ms(peer)}", f"{peer / ours * 10:.0f}x as fast", "at least 100x"
        )


if __name__ == "__main__":
    print_table(measure(Path(sys.argv[1])))
