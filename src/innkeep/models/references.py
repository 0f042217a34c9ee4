"""Finds the things at the upstream that a request points to, and those that an answer made."""

from collections.abc import Iterator
from typing import Any

from innkeep.wire import Json

# Under these names a request points at something that the upstream stores.
_POINTERS = {
    "previous_response_id",
    "conversation",
    "conversation_id",
    "file_id",
    "file_ids",
    "vector_store_id",
    "vector_store_ids",
    "container",
    "container_id",
    "skill_id",
    "approval_request_id",
}
# These hold the caller's own schemas and labels, or what the model wrote, in which the same names mean nothing.
_OPAQUE = {"arguments", "parameters", "schema", "json_schema", "input_schema", "metadata"}
# An input item that has an id and none of these is a pointer to a stored item.
_ITEM_CONTENT = ("content", "arguments", "output", "input", "encrypted_content", "result")


def referenced_ids(request: Json) -> set[str]:
    found = set(_pointers(request))
    for name in ("input", "messages"):
        given = request.get(name)
        for item in given if isinstance(given, list) else [given]:
            if isinstance(item, dict):
                if item.get("type") == "item_reference" or all(item.get(key) in (None, []) for key in _ITEM_CONTENT):
                    found.update(_ids(item))
                found.update(_ids(item.get("audio")))
    return found


def created_ids(response: Json) -> set[str]:
    """The ids that a later request of the same subject may point to."""
    output = response.get("output") or []
    return {*_ids(response), *_ids(output), *_pointers(output)}


def _pointers(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for entry in value:
            yield from _pointers(entry)
    elif isinstance(value, dict):
        for name, entry in value.items():
            if name in _POINTERS:
                yield from _ids(entry)
            if name == "variables" and isinstance(entry, dict):  # a prompt's: any name may hold a file
                yield from _pointers(list(entry.values()))
            elif name not in _OPAQUE:
                yield from _pointers(entry)


def _ids(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list):
        for entry in value:
            yield from _ids(entry)
    elif isinstance(value, dict):
        yield from _ids(value.get("id"))
