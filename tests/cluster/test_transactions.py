"""On PostgreSQL, a transaction may check and then change, as it may on the embedded database."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from innkeep.db import Database
from innkeep.db.tables.identity import subjects
from innkeep.db.tables.installation import installation
from innkeep.errors import Conflict, Invalid, Refusal
from innkeep.identity import callers
from innkeep.identity import subjects as subject_records


@pytest.fixture
def both(tmp_path, url):
    with Database(tmp_path, url) as one, Database(tmp_path, url) as other:
        yield one, other


async def test_contended_writes_all_succeed_and_each_sees_the_last(both):
    def append(db):
        number = db.scalar(select(func.count()).where(installation.c.name.startswith("n")))
        db.execute(installation.insert().values(name=f"n{number}", value=""))
        return number

    assert sorted(await asyncio.gather(*(database.write(append) for database in both * 100))) == list(range(200))


async def test_a_limit_holds_against_writes_of_different_rows(both):
    caller = await both[0].write(callers.ensure_id, "app")

    def add_if_room(db, user):
        if db.scalar(select(func.count()).select_from(subjects)) < 5:
            return subject_records.ensure(db, caller, user)
        return None

    added = await asyncio.gather(*(database.write(add_if_room, f"u{n}") for n, database in enumerate(both * 20)))
    assert sum(map(bool, added)) == 5


async def test_failures_become_the_refusals_that_clients_know(both):
    with pytest.raises(Conflict, match="was deleted"):
        await both[0].write(subject_records.ensure, "no such caller", "ana")
    with pytest.raises(Invalid, match="NUL"):
        await both[0].write(callers.ensure_id, "a\0b")


async def test_a_change_is_not_repeated_when_its_commit_may_have_been_stored(both):
    runs = []

    def lose_the_connection(db):
        runs.append(backend := db.scalar(select(func.pg_backend_pid())))
        both[1].read_now(lambda other: other.scalar(select(func.pg_terminate_backend(backend, 10_000))))

    with pytest.raises(Refusal) as refused:
        await both[0].write(lose_the_connection)
    assert (refused.value.status, refused.value.code, len(runs)) == (503, "outcome_unknown", 1)


async def test_reads_from_any_thread_open_no_more_connections_and_leave_room_for_writes(tmp_path, url):
    def crowd(db):
        entered.release()
        assert done.wait(120)

    entered, done = threading.Semaphore(0), threading.Event()
    with Database(tmp_path, url) as database, ThreadPoolExecutor(30) as threads:
        try:
            reads = [threads.submit(database.read_now, crowd) for _ in range(30)]
            assert all(entered.acquire(timeout=120) for _ in range(database.store.readers))
            assert not entered.acquire(timeout=1)
            await database.write(callers.ensure_id, "app")
        finally:
            done.set()
    assert [read.result() for read in reads] == [None] * 30
