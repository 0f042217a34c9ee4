"""What one agent may read of another's turns. It lists what may cross, so a new kind of item does not.

The server applies this function wherever a sandbox reads history, and `framework.HandoffFilter` within one process.
"""

from collections.abc import Mapping
from typing import Any

# A field is text, or a mapping that has fields in turn.
_Fields = Mapping[str, Any]

_TEXT: _Fields = {"text": str}
_TEXT_PARTS: dict[str, _Fields] = {"input_text": _TEXT, "output_text": _TEXT, "text": _TEXT}
_USER_PARTS: dict[str, _Fields] = {
    **_TEXT_PARTS,
    "input_image": dict.fromkeys(("image_url", "file_id", "detail"), str),
    "input_file": dict.fromkeys(("file_data", "file_url", "file_id", "filename"), str),
    "input_audio": {"input_audio": {"data": str, "format": str}},
}
_PARTS_BY_ROLE = {"user": _USER_PARTS, "assistant": _TEXT_PARTS}


def across_handoff(item: Mapping[str, Any]) -> dict[str, Any] | None:
    """A Responses item as another agent may read it, or None if nothing of it crosses."""
    kind = item.get("type", "message")
    role = "assistant" if kind == "output_message" else item.get("role")
    if kind not in ("message", "output_message") or role not in ("user", "assistant"):
        return None
    content = item.get("content")
    if isinstance(content, str):
        content = [{"type": "input_text" if role == "user" else "output_text", "text": content}]
    if not isinstance(content, list):
        return None
    parts = [kept for part in content if (kept := _part(part, _PARTS_BY_ROLE[role]))]
    identity = _only(item, {"id": str, "status": str})
    return {**identity, "type": "message", "role": role, "content": parts} if parts else None


def _part(part: Any, allowed: Mapping[str, _Fields]) -> dict[str, Any] | None:
    kind = part.get("type") if isinstance(part, dict) else None
    if not isinstance(kind, str) or not (kept := _only(part, allowed.get(kind, {}))):
        return None
    return {"type": kind, **kept, **({"annotations": []} if kind == "output_text" else {})}


def _only(given: Any, fields: _Fields) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, kind in fields.items() if isinstance(given, Mapping) else ():
        value = given.get(name)
        if value := (isinstance(value, str) and value) if kind is str else _only(value, kind):
            kept[name] = value
    return kept
