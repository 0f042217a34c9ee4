"""Moves an installation from the embedded database to PostgreSQL, whatever tables it has."""

from collections.abc import Callable
from pathlib import Path

from sqlalchemy import Connection, Table, func, inspect, select, text

from innkeep.db import location
from innkeep.db.postgres import Postgres
from innkeep.db.sqlite import DATABASE_FILE, Sqlite
from innkeep.db.tables import metadata
from innkeep.errors import Invalid

KEPT_AS = f"{DATABASE_FILE}.moved"
ROWS_AT_ONCE = 200


def move(data: Path, url: str, finish: Callable[[Connection], None]) -> dict[str, int]:
    """All or nothing, with `finish` as the last step. Returns the number of rows of each table."""
    file = data / DATABASE_FILE
    if (data / location.LOCATION_FILE).exists():
        raise Invalid(f"{data} is on PostgreSQL already. Use pg_dump to move from one PostgreSQL to another.")
    if not file.exists():
        raise Invalid(f"{data} holds no embedded database. Give the server's data folder as --data.")
    target, source = Postgres(url), Sqlite(file)

    def copy(old: Connection, new: Connection) -> dict[str, int]:
        new.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        if any(new.execute(select(table).limit(1)).first() for table in metadata.sorted_tables):
            raise Invalid("That database already holds an installation. Give an empty one; nothing was moved.")
        counts = {table.name: _copy_table(old, new, table) for table in metadata.sorted_tables}
        finish(new)
        return counts

    try:
        counts = source.write(lambda old: target.write_unordered(lambda new: copy(old, new)))
        location.tie(data, target)
        source.scrub()
    finally:
        source.engine.dispose()
        target.engine.dispose()
    file.rename(data / KEPT_AS)
    return counts


def _copy_table(old: Connection, new: Connection, table: Table) -> int:
    count = 0
    for rows in old.execute(select(table).order_by(*table.primary_key)).mappings().partitions(ROWS_AT_ONCE):
        new.execute(table.insert(), [dict(row) for row in rows])
        count += len(rows)
    if (serial := table.autoincrement_column) is not None:
        last = max(old.scalar(select(func.max(serial))) or 0, _last_issued(old, table))
        new.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), last + 1, False)))
    return count


def _last_issued(old: Connection, table: Table) -> int:
    """Some tables rely on a number never being used again, even when its row has been deleted."""
    if not inspect(old).has_table("sqlite_sequence"):
        return 0
    return old.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name}) or 0
