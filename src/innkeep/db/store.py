"""What `Database` needs of an engine."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json
from sqlalchemy import Connection, Engine

from innkeep.db import odometer
from innkeep.errors import Conflict, Unavailable

T = TypeVar("T")

ENGINE_OPTIONS: dict[str, Any] = {
    "hide_parameters": True,
    "json_serializer": odometer.serialise,
    "json_deserializer": from_json,
}


class Unreachable(Unavailable):
    """The database server is away, and nothing was done."""

    code = "database_unavailable"


def parent_deleted() -> Conflict:
    return Conflict("What this belongs to was deleted while the request ran.", code="deleted")


class Store(Protocol):
    """Its methods block, and raise Refusals for failures that a client can act on."""

    engine: Engine
    readers: int
    writers: int
    """How many transactions of each kind may run at once."""

    def read(self, work: Callable[[Connection], T]) -> T: ...

    def read_loosely(self, work: Callable[[Connection], T]) -> T:
        """Each statement may see a later moment than the one before."""

    def write(self, work: Callable[[Connection], T]) -> T: ...
