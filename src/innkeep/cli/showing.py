"""What the demos share."""

import os

from rich.console import Console
from rich.text import Text

from innkeep.cli import output
from innkeep.client import ClientError


def without_server_settings() -> dict[str, str]:
    """A shell may be set up for a real server, which the demo must not touch."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("INNKEEP_") or name == "INNKEEP_BUILD_CACHE"
    }


def verdict(what: str, outcome: str, *, as_expected: bool) -> None:
    line(f"{what:32} {outcome}", "green" if as_expected else "red")
    if not as_expected:
        raise ClientError(f"Wrong result for '{what}'. This is a fault in Innkeep: please report it.")


def heading(text: str) -> None:
    Console().print(Text(f"\n{text}", "bold"), soft_wrap=True)


def line(text: str, style: str = "") -> None:
    Console().print(Text(f"   {output.one_line(text)}", style), soft_wrap=True)
