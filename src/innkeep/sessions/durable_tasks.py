"""Reads the SDK's local task files, the only sign that an agent means to carry on after a restart."""

from contextlib import suppress

from innkeep.errors import Refusal
from innkeep.sandbox.interface import Files
from innkeep.sessions.records import Session
from innkeep.wire import parse_json, read_whole

MAX_TASKS_READ = 64


async def unfinished_tasks(state: Files, session: Session) -> list[bytes]:
    """The records of tasks that the agent is running, or would resume. The agent wrote them, so trust nothing."""
    folder = f"tasks/{session.agent_name}/{session.id}"
    found = []
    with suppress(Refusal):
        newest_first = sorted(await state.list(folder), key=lambda entry: -entry.modified_time)
        for entry in newest_first[:MAX_TASKS_READ]:
            with suppress(Refusal):
                async with state.read(f"{folder}/{entry.name}") as download:
                    record = await read_whole(download.chunks)
                task = parse_json(record)
                if isinstance(task, dict) and task.get("status") in ("pending", "in_progress"):
                    found.append(record)
    return found
