from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import Query, Response

from innkeep.api.relayed import Relayed
from innkeep.api.routing import FINDS_OWN_ROOM, Call, JsonResponse, Router, no_content
from innkeep.db.paging import Page, Paging
from innkeep.sandbox.interface import Entry
from innkeep.sessions.access import Use
from innkeep.settings import MEBIBYTE
from innkeep.wire import Reply

router = Router("Files", "/agents/{agent}/endpoint/sessions/{session_id}/files")

# Whatever an agent wrote, a browser must save it and never show it on this origin.
_AS_DOWNLOAD = {
    "content-type": "application/octet-stream",
    "content-disposition": "attachment",
    "x-content-type-options": "nosniff",
}


class FolderListing(Paging):
    path: str = ""
    order: Literal["asc", "desc"] = "asc"


@router.get("")
async def list_files(call: Call, agent: str, session_id: str, listing: Annotated[FolderListing, Query()]) -> Response:
    """One level of a folder, by name. Paths are relative to the session's home."""
    async with call.services.sessions.files(call.actor, agent, session_id, Use.READ) as files:
        entries = await files.list(listing.path)
    return JsonResponse(_page_by_name(entries, listing).to_wire(asdict, "entries"))


@router.delete("", status_code=204)
async def delete_file(call: Call, agent: str, session_id: str, path: str, recursive: bool = False) -> Response:
    async with call.services.sessions.files(call.actor, agent, session_id, Use.WRITE) as files:
        await files.delete(path, recursive=recursive)
    return no_content()


@router.put("/content", status_code=201, dependencies=FINDS_OWN_ROOM)
async def upload_file(call: Call, agent: str, session_id: str, path: str) -> Response:
    """The body is the file. It appears whole or not at all."""
    call.body_limit = call.services.settings.upload_mb * MEBIBYTE
    written = await call.services.sessions.upload(call.actor, agent, session_id, path, call.stream())
    return JsonResponse({"path": path, "bytes_written": written}, 201)


@router.get("/content")
async def download_file(call: Call, agent: str, session_id: str, path: str) -> Response:
    @asynccontextmanager
    async def content() -> AsyncIterator[Reply]:
        async with (
            call.services.sessions.files(call.actor, agent, session_id, Use.READ) as files,
            files.read(path) as download,
        ):
            yield Reply(200, {**_AS_DOWNLOAD, "content-length": str(download.size)}, download.chunks)

    return Relayed(content())


def _page_by_name(entries: Sequence[Entry], paging: Paging) -> Page[Entry]:
    low, high = (paging.after, paging.before) if paging.order == "asc" else (paging.before, paging.after)
    window = [entry for entry in entries if (not low or entry.name > low) and (not high or entry.name < high)]
    window.sort(key=lambda entry: entry.name, reverse=paging.order == "desc")
    shown = window[-paging.limit :] if paging.before and not paging.after else window[: paging.limit]
    return Page(shown, shown[0].name if shown else None, shown[-1].name if shown else None, len(window) > len(shown))
