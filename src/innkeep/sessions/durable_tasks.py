"""Reads the SDK's local task files, the only sign that an agent means to carry on after a restart."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from innkeep.errors import Refusal, Unavailable
from innkeep.sandbox.interface import Files
from innkeep.sessions.records import Session
from innkeep.wire import parse_json, read_whole

MAX_TASKS_READ = 64


async def unfinished_tasks(state: Files, session: Session) -> list[bytes]:
    """For a running sandbox. Its files are out of reach only when it is going, and then it is running no task."""
    with suppress(Unavailable):
        return await tasks_to_resume(state, session)
    return []


async def tasks_to_resume(state: Files, session: Session) -> list[bytes]:
    """The records of unfinished tasks. Raises Unavailable if that cannot be told now."""
    folder = f"tasks/{session.agent_name}/{session.id}"
    found = []
    with _skipping_what_is_spoilt():
        newest_first = sorted(await state.list(folder), key=lambda entry: -entry.modified_time)
        for entry in newest_first[:MAX_TASKS_READ]:
            with _skipping_what_is_spoilt():
                async with state.read(f"{folder}/{entry.name}") as download:
                    record = await read_whole(download.chunks)
                task = parse_json(record)
                if isinstance(task, dict) and task.get("status") in ("pending", "in_progress"):
                    found.append(record)
    return found


@contextmanager
def _skipping_what_is_spoilt() -> Iterator[None]:
    """The agent wrote these files, so trust nothing."""
    try:
        yield
    except Unavailable:
        raise
    except Refusal:
        pass
