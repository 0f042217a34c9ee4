"""A trial run: the agent is started cold and given a turn, and its lesson says what a template may do in advance."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import aiohttp

from innkeep.files import replace_file
from innkeep.sandbox.interface import UNTRIED, Launch, Program, Sandbox
from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.namespaces.guest.entry import Entry
from innkeep.sandbox.namespaces.guest.init import INHERITED_FD
from innkeep.sandbox.namespaces.shell import LastWords, channel_pair, guest_command
from innkeep.sandbox.namespaces.template import Unforkable
from innkeep.sandbox.output import readable

COLD_START_VARIABLE = "INNKEEP_COLD_START"
START_SECONDS = 90
TURN_SECONDS = 30


class Started(Sandbox, Protocol):
    ended: asyncio.Task[str]


StartCold = Callable[[Launch, Sequence[int]], Awaitable[Started]]


def entry_of(program: Program) -> Entry:
    if program.environment.get(COLD_START_VARIABLE, "").lower() not in ("", "0", "false"):
        raise Unforkable(f"its environment sets {COLD_START_VARIABLE}")
    try:
        return Entry(program.command)
    except ValueError:
        raise Unforkable("its entry point is neither `python FILE.py` nor `python -m MODULE`") from None


def recall(program: Program) -> Any:
    entry_of(program)
    try:
        return json.loads(_lesson_file(program).read_bytes())
    except FileNotFoundError:
        raise Unforkable(UNTRIED.reason) from None


def remember(program: Program, lesson: Any) -> None:
    replace_file(_lesson_file(program), json.dumps(lesson).encode(), mode=0o644)


def is_missing(program: Program) -> bool:
    """Not so for a program that only another server has built."""
    return program.folder.exists() and not _lesson_file(program).exists()


def _lesson_file(program: Program) -> Path:
    return program.folder / "lesson.json"


async def learn(trial: Launch, start_cold: StartCold, *, patience: int = 1) -> Any:
    program, last_words = trial.program, LastWords()
    command = guest_command("trial", INHERITED_FD, entry_of(program).flags)
    ours, theirs = channel_pair()
    with ours:
        with theirs:
            messages.send(ours, list(program.command))
            # Nobody asked for this run, so it must have no effect outside.
            observed = replace(trial, program=replace(program, command=command, egress_hosts=()), log=last_words)
            sandbox = await start_cold(observed, [theirs.fileno()])
        try:
            async with asyncio.timeout(START_SECONDS * patience):
                await _until_listening(sandbox)
            await _take_turns(sandbox.http, TURN_SECONDS * patience)
            async with asyncio.timeout(START_SECONDS * patience):
                ours.send(b"?")
                await readable(ours.fileno())
            lesson, _ = messages.receive(ours)
        except TimeoutError:
            raise Unforkable(f"in a trial run it did not answer within {START_SECONDS * patience} seconds") from None
        except (EOFError, OSError):
            await asyncio.wait([sandbox.ended], timeout=1)
            await sandbox.stop(0)
            raise Unforkable(f"in a trial run it {await sandbox.wait()} ({last_words})") from None
        finally:
            await sandbox.stop(0)
    if lesson["session_files"]:
        raise Unforkable(f"a dependency uses {lesson['session_files'][0]} on import, and each session has its own")
    return lesson | {"session_variables": list(trial.environment)}


async def _until_listening(sandbox: Started) -> None:
    while not sandbox.ended.done():
        with suppress(aiohttp.ClientError, RuntimeError):
            async with sandbox.http.get("/readiness", allow_redirects=False):
                return
        await asyncio.sleep(0.05)
    raise EOFError


async def _take_turns(agent: aiohttp.ClientSession, seconds: float) -> None:
    """Much is imported and built only when the first request comes. What the agent answers does not matter."""
    headers = {"x-agent-user-id": "trial", "x-agent-foundry-call-id": secrets.token_hex(16)}
    turns = [
        ("/responses", {"input": "Hello", "stream": False}),
        ("/responses", {"input": "Hello", "stream": True}),
        ("/invocations", {}),
    ]
    with suppress(aiohttp.ClientError, TimeoutError, RuntimeError):
        async with asyncio.timeout(seconds):
            for path, body in turns:
                async with agent.post(path, json=body, headers=headers, allow_redirects=False) as answer:
                    async for _ in answer.content.iter_any():
                        pass
