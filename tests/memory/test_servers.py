"""Restarts, and several servers on one database."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from innkeep.db import Database
from innkeep.db.tables.identity import subjects as subject_rows
from innkeep.errors import Conflict, Unavailable
from innkeep.identity import callers, subjects
from innkeep.memory import transfer, updates
from innkeep.memory.access import Address, Asker
from innkeep.memory.service import Memories
from innkeep.memory.stores import NewStore
from innkeep.models.upstream import Upstream
from innkeep.settings import MEBIBYTE, Settings
from tests.memory.support import Mind, new_store, proposing
from tests.support import until


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path) as database:
        yield database


@pytest.fixture
async def server(database):
    async with AsyncExitStack() as cleanup:

        def server(**options):
            upstream = Upstream(settings := Settings(**options))
            memory = Memories(settings, database, upstream)
            cleanup.push_async_callback(upstream.close)
            cleanup.push_async_callback(memory.close)
            return memory

        yield server


@pytest.fixture
async def address(database, server):
    await server().create_store(NewStore(name="s", definition={"chat_model": "builtin", "embedding_model": "builtin"}))
    subject = database.write_now(lambda db: subjects.ensure(db, callers.ensure_id(db, "app"), "ana"))
    return Address(Asker.for_agent("agent", subject), "s")


async def contents(memory, address):
    return [each.content for each in (await memory.search(address, "anything", 100)).memories]


async def finished(memory, address, update):
    while (update := await memory.get_update(address.asker, "s", update.id)).status != "completed":
        await asyncio.sleep(0.02)
    return update


def test_updates_that_were_waiting_or_running_survive_a_restart(start_inn):
    inn, resume = start_inn(), threading.Event()
    running, waiting = Mind(inn.user("ana"), new_store(inn, chat_model="slow")), Mind(inn.user("bo"), new_store(inn))
    inn.model.script = lambda request: resume.wait(120) and proposing(("Keeps bees", "I keep bees"))
    running.queue("I keep bees.", 0)
    waiting.queue("I row.", 300)
    until(lambda: inn.model.requests)
    inn.restart()
    resume.set()
    waiting.tell("I sail.").result()
    assert until(running.contents) == ["Keeps bees"]
    assert waiting.contents() == ["I row.", "I sail."]


async def test_a_cached_index_follows_what_another_server_writes(server, address):
    one, two = server(), server()
    item = await one.remember(address, "Lives in Porto", "user_profile")
    assert await contents(two, address) == ["Lives in Porto"]
    await one.correct(address.asker, "s", item["memory_id"], "Lives in Ghent")
    await one.remember(address, "Keeps bees", "user_profile")
    assert sorted(await contents(two, address)) == ["Keeps bees", "Lives in Ghent"]
    await one.forget(address.asker, "s", item["memory_id"])
    assert await contents(two, address) == ["Keeps bees"]


async def test_servers_share_the_queue_and_apply_each_update_once(server, address):
    one, two = server(), server()
    one.start()
    two.start()
    queued = [await each.queue_update(address, f"Crate {n} holds lemons.", 0) for n, each in enumerate([one, two] * 5)]
    done = [await finished(one, address, update) for update in queued]
    assert [len(update.result["memory_operations"]) for update in done] == [1] * 10
    assert len(await contents(two, address)) == 10


async def test_the_work_of_a_dead_server_is_taken_over_and_its_late_result_is_dropped(
    database, server, address, monkeypatch
):
    survivor = server()
    update = await survivor.queue_update(address, "I keep bees.", 0)
    with monkeypatch.context() as patch:
        patch.setattr(updates, "LEASE_SECONDS", 0.01)
        abandoned = database.write_now(updates.claim)
    survivor.start()
    await finished(survivor, address, update)
    with pytest.raises(updates.LeaseLost):
        database.write_now(updates.current_scope, abandoned)
    assert await contents(survivor, address) == ["I keep bees."]


async def test_deleting_the_subject_takes_everything_and_late_writes_fail(database, server, address):
    memory = server()
    await memory.remember(address, "Keeps bees", "user_profile")
    await memory.queue_update(address, "I row.", 300)
    assert await contents(memory, address) == ["Keeps bees"] and database.read_now(updates.next_due)
    database.write_now(lambda db: db.execute(subject_rows.delete()))
    assert await contents(memory, address) == [] and database.read_now(updates.next_due) is None
    with pytest.raises(Conflict):
        await memory.remember(address, "Plays chess", "user_profile")


async def test_the_cache_stays_under_its_cap(server, address):
    memory = server(memory_cache_mb=1)
    for label in "abcd":
        labelled = Address(address.asker, "s", label)
        await memory.bring_in(labelled, [transfer.Imported(content=f"{label}{number}") for number in range(100)])
        assert len(await contents(memory, labelled)) == 100
        assert 0 < memory.recall.cached_bytes <= MEBIBYTE
    assert len(await contents(memory, Address(address.asker, "s", "a"))) == 100


async def test_without_its_embedder_a_server_says_so_and_does_not_rank_worse(server, address, tmp_path):
    await server().remember(address, "Keeps bees", "user_profile")
    with pytest.raises(Unavailable, match="--embedder"):
        await server(embedder=tmp_path / "nothing").search(address, "bees")
