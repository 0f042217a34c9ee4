"""SQLite alone leaves copies of deleted rows in its file. The server's database must not."""

import asyncio
import random
import re
import sqlite3
from contextlib import closing

import pytest

from innkeep.db import Database
from innkeep.db.residue import LOG_BYTES


def churn(run, seed):
    """Interleaves and grows many users' rows, then deletes some users. Returns those."""
    chance = random.Random(seed)
    run([("CREATE TABLE notes (seq INTEGER PRIMARY KEY, user INTEGER, body TEXT)", ())])
    for batch in range(100):
        statements = []
        for seq in range(batch * 30 + 1, batch * 30 + 31):
            user = chance.randrange(600)
            body = f"<user {user}>" + "y" * chance.choice([chance.randrange(50, 600)] * 9 + [9000])
            statements.append(("INSERT INTO notes VALUES (?, ?, ?)", (seq, user, body)))
            longer = ("z" * chance.randrange(400), seq - chance.randrange(10))
            statements.append(("UPDATE notes SET body = body || ? WHERE seq = ?", longer))
        run(statements)
    gone = set(chance.sample(range(600), 200))
    run([("DELETE FROM notes WHERE user = ?", (user,)) for user in gone])
    return gone


def users_in(folder):
    stored = b"".join(file.read_bytes() for file in folder.glob("*.db*"))
    return {int(user) for user in re.findall(rb"<user (\d+)>", stored)}


@pytest.mark.parametrize("seed", range(2))
def test_no_copy_of_a_deleted_row_is_left_and_no_living_row_is_harmed(tmp_path, seed):
    with closing(sqlite3.connect(tmp_path / "plain.db")) as plain:
        plain.execute("PRAGMA secure_delete = ON")
        gone = churn(lambda statements: [plain.execute(*each) for each in statements], seed)
        plain.commit()
        assert users_in(tmp_path) & gone, "this churn no longer shows the fault"
        living = plain.execute("SELECT * FROM notes").fetchall()

    with Database(tmp_path / "data") as database:

        def run(statements):
            database.write_now(lambda db: [db.exec_driver_sql(*each) for each in statements])
            assert (tmp_path / "data" / "innkeep.db-wal").stat().st_size < 3 * LOG_BYTES

        churn(run, seed)
        assert database.read_now(lambda db: db.exec_driver_sql("PRAGMA integrity_check").scalar()) == "ok"
        assert database.read_now(lambda db: db.exec_driver_sql("SELECT * FROM notes").all()) == living
    assert users_in(tmp_path / "data") == {user for _, user, _ in living}


def test_a_database_that_an_operator_switched_to_auto_vacuum_is_not_harmed(tmp_path):
    Database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "innkeep.db")) as shell:
        shell.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    # Enough pages for several pointer maps, whose entries for free pages start like a tree page.
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 3000) SELECT zeroblob(3000) FROM n"
    with Database(tmp_path) as database:
        database.write_now(lambda db: db.exec_driver_sql(f"CREATE TABLE notes AS {rows}"))
        database.write_now(lambda db: db.exec_driver_sql("DROP TABLE notes"))
    with closing(sqlite3.connect(tmp_path / "innkeep.db")) as shell:
        assert shell.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_writes_go_on_while_a_scrub_waits_for_a_long_reader(tmp_path):
    with Database(tmp_path) as database, closing(sqlite3.connect(tmp_path / "innkeep.db")) as backup:

        async def run(statement):
            await database.write(lambda db: db.exec_driver_sql(statement))

        await run("CREATE TABLE notes AS SELECT '<user 1>' AS body")
        backup.execute("BEGIN").execute("SELECT * FROM notes").fetchall()
        await run("DELETE FROM notes")
        scrub = asyncio.create_task(database.scrub())
        for _ in range(5):
            await run("INSERT INTO notes VALUES ('<user 2>')")
        assert not scrub.done()
        backup.rollback()
        await scrub
        assert users_in(tmp_path) == {2}
