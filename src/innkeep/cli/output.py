"""What commands print. Results go to stdout and everything else to stderr; nobody's text can drive the terminal."""

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, direction overrides, and lone surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNWRAPPED = 100_000  # an id that is folded or cut short cannot be copied

Columns = Mapping[str, Callable[[dict[str, Any]], object]]


def printable(text: object) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def write(text: str) -> None:
    sys.stdout.buffer.write(printable(text).encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def write_bytes(chunks: Iterable[bytes]) -> None:
    """Exactly into a pipe or file; as harmless text onto a terminal."""
    if sys.stdout.isatty():
        for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"):
            write(text)
        return
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def write_json(value: object, *, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent), flush=True)


def write_listing(
    rows: Iterable[dict[str, Any]], columns: Columns, *, as_json: bool, empty: str, limit: int | None = None
) -> None:
    remaining = iter(rows)
    rows = list(islice(remaining, limit))
    if next(remaining, None):
        warn(f"These are the newest {limit}. A higher --limit shows more.")
    if as_json:
        write_json(rows)
    elif not rows:
        say(empty)
    else:
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(one_line(cell(row))) for cell in columns.values()))
        Console(width=_UNWRAPPED).print(table)


def say(text: str, style: str = "") -> None:
    Console(stderr=True).print(Text(printable(text), style), soft_wrap=True)


def warn(text: str) -> None:
    say(f"Note: {text}", "yellow")


def complain(text: str) -> None:
    say(f"Error: {text}", "red")


def local_time(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}" if seconds else ""
