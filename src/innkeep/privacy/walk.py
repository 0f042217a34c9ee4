"""Every file of a session's folder."""

from collections.abc import AsyncIterator

from innkeep.errors import Invalid, NotFound
from innkeep.sandbox.interface import Entry, Files


async def walk(files: Files, top: str = "") -> AsyncIterator[tuple[str, Entry]]:
    """Each entry that is no folder, with its path. A folder that cannot be listed is given as an entry too."""
    waiting = [(top, Entry(top, 0, True, 0))]
    while waiting:
        path, entry = waiting.pop()
        try:
            if entry.is_directory:
                waiting += [(f"{path}/{each.name}".lstrip("/"), each) for each in reversed(await files.list(path))]
                continue
        except (Invalid, NotFound):
            if path == top:
                return
        yield path, entry
