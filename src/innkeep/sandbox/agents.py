"""What is the same for an agent in any back end: how it is called, and how its end is told."""

import signal
from contextlib import suppress

import aiohttp

from innkeep.sandbox.interface import AGENT_PORT

# Under the five seconds after which common servers close an idle connection, perhaps as a request is on its way.
KEEP_ALIVE_SECONDS = 4


def agent_client(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        f"http://127.0.0.1:{AGENT_PORT}",
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        skip_auto_headers=["accept-encoding"],
    )


def describe_exit(status: int) -> str:
    """`status` is minus the signal's number if one ended it."""
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"
