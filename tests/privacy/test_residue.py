"""SQLite alone leaves copies of deleted rows in its file. The server's database must not."""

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
