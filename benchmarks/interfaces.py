"""Commands and console pages on an installation with 100,000 users and sessions, beside one with 20."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count

from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import AGENTS, Row, Server, interleaved, ms, serving
from benchmarks.scale import store_idle_sessions
from innkeep.cli.console import sign_in_link
from innkeep.client import Client
from innkeep.db import Database
from tests.browser import launch_chromium

LARGE, SMALL, ROUNDS = 100_000, 20, 3
COMMANDS = [
    "--help",
    "keys list",
    "agents list",
    "deploy {folder}",
    "invoke echo Hello --user ana",
    "sessions list echo",
    "files list echo {session}",
    "logs echo {session}",
    "memory stores",
    "users",
    "users ana",
    "export ana --to {data}/../export-{run}.zip",
    "erase user-{run} --yes",
    "audit",
    "doctor",
    "verify",
    "backup {data}/../backup-{run}",
]
# Each page, and what is there once it has loaded.
PAGES = {
    "overview": "tbody tr",
    "agents": "tbody tr",
    "agents/echo": "[aria-label=Sessions] tbody tr",
    "agents/echo/{session}": "[role=log] div",
    "playground": ".pane",
    "users": "tbody tr",
    "users/{user}": "[aria-label=Sessions] tbody tr",
    "turns": ".empty:text('No agent')",
    "audit": "tbody tr",
}


def _fill(server: Server, size: int) -> dict[str, object]:
    server.deploy(AGENTS / "echo")
    with Database(server.data) as database:
        database.write_now(store_idle_sessions, size, 1)
    session = server.chat("echo", "ana").respond({"input": "Hello"})["agent_session_id"]
    user = server.caller(None).call("GET", f"/agents/echo/endpoint/sessions/{session}")["owner"]
    return {"session": session, "user": user, "data": server.data, "folder": AGENTS / "echo"}


def _run(command: str, names: dict[str, object], runs: Iterator[int]) -> None:
    words = [word.format(**names, run=next(runs) if "{run}" in word else 0) for word in command.split()]
    data = [] if command == "--help" else [f"--data={names['data']}"]
    done = subprocess.run([sys.executable, "-m", "innkeep", *words, *data], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"innkeep {command} failed:\n{done.stdout}{done.stderr}")


def _load(tab: Page, address: str, loaded: str) -> None:
    tab.evaluate("address => history.replaceState(null, '', address)", f"#/{address}")
    tab.reload()
    tab.wait_for_selector(loaded, state="attached")


def _row(name: str, large: float, small: float) -> Row:
    return Row(f"{name}, with {LARGE:,} users", ms(large), f"{ms(small)}, with {SMALL}", f"{large / small:.2f}x")


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        servers = [stack.enter_context(serving()) for _ in range(2)]
        names = list(map(_fill, servers, (LARGE, SMALL)))
        for command in COMMANDS:
            runs = [partial(_run, command, each, count()) for each in names]
            title = " ".join(word for word in command.split() if "{" not in word and word not in ("--to", "--yes"))
            yield _row(f"`innkeep {title}`", *interleaved(*runs, rounds=ROUNDS, warm_up=0))

        playwright = stack.enter_context(sync_playwright())
        browser = launch_chromium(playwright)
        tabs = [browser.new_page(ignore_https_errors=True) for _ in servers]
        for tab, server in zip(tabs, servers, strict=True):
            with Client(server.connection) as client:
                tab.goto(sign_in_link(client))
            tab.wait_for_selector("aside")
        for address, loaded in PAGES.items():
            loads = [partial(_load, tab, address.format(**each), loaded) for tab, each in zip(tabs, names, strict=True)]
            yield _row(f"Console: `{address}`", *interleaved(*loads, rounds=ROUNDS, warm_up=1))
