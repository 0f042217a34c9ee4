"""What one agent may read of another's turns. It lists what may cross, so a new kind of item does not."""

from typing import Any

_TEXT = {"type", "text"}
_TEXT_PARTS = {"input_text": _TEXT, "output_text": _TEXT, "text": _TEXT}
_USER_PARTS = _TEXT_PARTS | {
    "input_image": {"type", "image_url", "file_id", "detail"},
    "input_file": {"type", "file_data", "file_url", "file_id", "filename"},
    "input_audio": {"type", "input_audio"},
}
_PARTS_BY_ROLE = {"user": _USER_PARTS, "assistant": _TEXT_PARTS}


def across_handoff(item: dict[str, Any]) -> dict[str, Any] | None:
    """`item` as another agent may read it, or None if nothing of it crosses."""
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
    identity: dict[str, Any] = {key: item[key] for key in ("id", "status") if key in item}
    return {**identity, "type": "message", "role": role, "content": parts} if parts else None


def _part(part: Any, allowed: dict[str, set[str]]) -> dict[str, Any] | None:
    fields = allowed.get(str(part.get("type"))) if isinstance(part, dict) else None
    if fields is None or (fields is _TEXT and not (isinstance(part.get("text"), str) and part["text"])):
        return None
    kept = {key: value for key, value in part.items() if key in fields}
    return {**kept, "annotations": []} if part["type"] == "output_text" else kept
