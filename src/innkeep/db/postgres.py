"""PostgreSQL, with writes that behave as if they ran one at a time."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import Connection, create_engine, event, exc

from innkeep.db.schema import upgrade
from innkeep.db.store import ENGINE_OPTIONS, T, Unreachable, parent_deleted
from innkeep.errors import Invalid, OutOfSpace, Refusal

# Every write holds a weak lock on a table that none changes. One that keeps losing to others takes the strong lock,
# and so runs alone: contention makes a write slow, and never makes it fail.
_WRITE = "BEGIN ISOLATION LEVEL SERIALIZABLE; LOCK alembic_version IN ROW SHARE MODE"
_WRITE_ALONE = "BEGIN ISOLATION LEVEL SERIALIZABLE; LOCK alembic_version IN EXCLUSIVE MODE"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ"
_NO_TRANSACTION = ""
_UNORDERED = "BEGIN ISOLATION LEVEL READ COMMITTED"
_MIGRATE = f"{_UNORDERED}; SET LOCAL idle_in_transaction_session_timeout = 0; SELECT pg_advisory_xact_lock(1768844907)"
_TRIES_BEFORE_ALONE = 4
_TRIES = 8
# A constraint can fail only because the snapshot is old; the next try then sees the row, and decides for itself.
_LOST_A_RACE = (errors.SerializationFailure, errors.DeadlockDetected, psycopg.IntegrityError)

_CONNECTION_DEFAULTS = {
    "application_name": "innkeep",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "tcp_user_timeout": "10000",
}
_SESSION_SETTINGS = (
    # A server that is paused in the middle of a transaction must not keep its locks.
    "SET idle_in_transaction_session_timeout = '4s'",
    # A scan makes a serializable transaction conflict with every write to the table, however small that is.
    "SET enable_seqscan = off",
    "SET jit = off",
)
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


class _Cursor(psycopg.Cursor[Any]):
    @property
    def description(self) -> Any:
        """SQLAlchemy reads only names and types. The driver's full account is a quarter of a small query's CPU."""
        result = self.pgresult
        if result is None or not result.nfields:
            return None
        return [((result.fname(n) or b"").decode(), result.ftype(n), *[None] * 5) for n in range(result.nfields)]


class Postgres:
    readers = writers = 6

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            given = {}
        # libpq's own message would quote the password, and an unencoded @ or / puts a part of it in these fields.
        if not given or any("@" in str(given.get(field, "")) for field in ("host", "port", "dbname")):
            raise Invalid(
                "--database takes a URL such as postgresql://USER:PASSWORD@HOST:5432/NAME, "
                "with any of @ / : % ? in the password percent-encoded."
            )
        self.address = make_conninfo("", **{name: value for name, value in given.items() if name not in _SECRETS})
        """Where the database is, with no secret."""
        fixed = {"client_encoding": "utf8", "autocommit": True, "cursor_factory": _Cursor}
        self.engine = create_engine(
            "postgresql+psycopg://",
            connect_args={**_CONNECTION_DEFAULTS, **given, **fixed},
            pool_size=self.readers + self.writers + 4,  # the rest are for the heartbeat and for leases
            max_overflow=0,
            pool_use_lifo=True,
            use_native_hstore=False,
            **ENGINE_OPTIONS,
        )
        self._reading = threading.BoundedSemaphore(self.readers)
        event.listen(self.engine, "connect", _configure)
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(_MIGRATE)
                if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                    raise Invalid("The database cannot hold all text. Make one with `createdb -E UTF8 -T template0`.")
                upgrade(connection)
        except exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise Unreachable(
                f"Cannot use the database ({self.address}): {cause}. Check that it runs, and give its URL, with the "
                "password, as --database or INNKEEP_DATABASE. The user must be able to create tables."
            ) from None

    def read(self, work: Callable[[Connection], T]) -> T:
        with self._reading:  # some callers have threads of their own, and must leave the heartbeat its connection
            return self._transact(work, _READ, _READ)

    def read_loosely(self, work: Callable[[Connection], T]) -> T:
        with self._reading:
            return self._transact(work, _NO_TRANSACTION, _NO_TRANSACTION)

    def write(self, work: Callable[[Connection], T]) -> T:
        return self._transact(work, _WRITE, _WRITE_ALONE)

    def write_unordered(self, work: Callable[[Connection], T]) -> T:
        """For statements that are each right by themselves, and must never queue behind other writes."""
        return self._transact(work, _UNORDERED, _UNORDERED)

    def _transact(self, work: Callable[[Connection], T], begin: str, begin_at_last: str) -> T:
        reconnected = False
        for attempt in itertools.count(1):
            connected = committing = False
            try:
                with self.engine.begin() as connection:
                    connected = True
                    if begin:
                        connection.exec_driver_sql(begin if attempt <= _TRIES_BEFORE_ALONE else begin_at_last)
                    result = work(connection)
                    committing = True
                return result
            except exc.DBAPIError as error:
                timed_out = isinstance(error.orig, errors.IdleInTransactionSessionTimeout)
                if (
                    error.connection_invalidated
                    and committing
                    and begin not in (_READ, _NO_TRANSACTION)
                    and not timed_out
                ):
                    raise _outcome_unknown() from None
                if error.connection_invalidated and not reconnected:
                    reconnected = True  # a pooled connection may be older than the database's last restart
                elif error.connection_invalidated or not connected:
                    raise Unreachable("The database is not answering. Nothing was done; try again shortly.") from None
                elif isinstance(error.orig, _LOST_A_RACE) and attempt < _tries_for(error):
                    time.sleep(random.uniform(0, 0.002 * attempt))
                elif refusal := _as_refusal(error.orig):
                    raise refusal from None
                else:
                    raise
        raise AssertionError


def _tries_for(error: exc.DBAPIError) -> int:
    return 3 if isinstance(error.orig, errors.ForeignKeyViolation) else _TRIES


def _as_refusal(error: BaseException | None) -> Refusal | None:
    match error:
        case errors.ForeignKeyViolation():
            return parent_deleted()
        case errors.DiskFull():
            return OutOfSpace("The database's disk is full. Nothing was stored.")
        case psycopg.DataError() | errors.ProgramLimitExceeded():
            return Invalid("The database cannot hold a value: look for a NUL, a NaN, a huge number or a very long id.")
        case psycopg.OperationalError() | errors.ReadOnlySqlTransaction():
            return Unreachable("The database cannot take this request now. Nothing was done; try again shortly.")
    return None


def _outcome_unknown() -> Refusal:
    refusal = Refusal(
        "The database went away while a change was being stored. Check whether it took effect before you repeat it.",
        code="outcome_unknown",
    )
    refusal.status = 503
    return refusal


def _configure(connection: psycopg.Connection, _: object) -> None:
    connection.execute("; ".join(_SESSION_SETTINGS))
