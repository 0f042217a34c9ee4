"""Roughly how many bytes this process has given the database, for everyone together. It only ever rises.

Nobody's rows can have grown by more than it has, so it tells for free when counting them again would be idle.
"""

from typing import Any

from pydantic_core import to_json

ROW_BYTES = 256
"""What a row's numbers and index entries are taken to need."""

_total = 0


def reading() -> int:
    return _total


def advance(size: int) -> None:
    """`size` is that of a row's content. The rest is allowed for here."""
    global _total
    _total += size + 2 * ROW_BYTES


def serialise(document: Any) -> str:
    """Every JSON column is written through this, whoever made its content."""
    encoded = to_json(document)
    advance(len(encoded))
    return encoded.decode()
