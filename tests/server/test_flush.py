"""A jotted change is acknowledged after a flush, so that must reach the file that SQLite is writing."""

import asyncio
import os

from innkeep.db import Database
from innkeep.db.tables.installation import installation


def test_the_live_log_is_synced_after_it_is_emptied_and_other_connections_have_closed(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: synced.append(os.fstat(descriptor)))

    async def write_twice(database):
        for name in ("first", "second"):
            await database.pen(lambda db, name: db.execute(installation.insert().values(name=name, value="")), name)
            assert synced[-1].st_size and os.path.samestat(synced.pop(), (tmp_path / "innkeep.db-wal").stat())
            await database.scrub()
            database.engine.dispose()
            Database(tmp_path).close()

    with Database(tmp_path) as database:
        asyncio.run(write_twice(database))
