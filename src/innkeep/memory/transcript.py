"""Turns Responses input items into who said what."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from innkeep.errors import Invalid, TooLarge
from innkeep.memory import secrets

Role = Literal["user", "assistant", "system", "tool", "recalled"]
Items = str | Sequence[Mapping[str, Any]]

MAX_CHARACTERS = 1_000_000
PIECE = 16_000  # the most that a chat model is given at once

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
# Agent Framework's providers hand recalled memories to the model as a user message that begins like this.
_RECALL_HEADING = "## Memories\n"


class Line(NamedTuple):
    role: Role
    text: str
    source: str | None = None


def read(items: Items) -> list[Line]:
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    lines = [_line(item, position) for position, item in enumerate(items)]
    if sum(len(line.text) for line in lines) > MAX_CHARACTERS:
        raise TooLarge(f"items may hold {MAX_CHARACTERS:,} characters of text. Send them in parts.", param="items")
    return [Line(role, text.replace("\0", "")) for role, text, _ in lines if text.strip()]


def question(items: Items) -> str:
    """What to search for: the user's last few messages, or anyone's if the user said nothing."""
    lines = read(items)
    return "\n".join(([line.text for line in lines if line.role == "user"] or [line.text for line in lines])[-3:])


def scrubbed(items: Items, source: str | None) -> tuple[list[Line], list[str]]:
    """The lines, fit to be queued, and the kinds of secret that were taken out of them."""
    lines, found = [], set()
    for role, text, _ in read(items):
        text, reasons = secrets.scrub(text)
        found |= reasons
        start = 0
        while start < len(text):
            end = start + PIECE
            if end < len(text):
                end = max(text.rfind(gap, start + PIECE // 2, end) for gap in ("\n", ". ", "。")) + 1 or end
            lines.append(Line(role, text[start:end], source))
            start = end
    return lines, sorted(found)


def _line(item: Mapping[str, Any], position: int) -> Line:
    kind = item.get("type") or "message"
    if kind != "message":
        return Line("recalled" if kind == "memory_search_call" else "tool", "\n".join(_strings(item)))
    role, content = item.get("role"), item.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        content = "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    if not isinstance(role, str) or not isinstance(content, str):
        raise Invalid(
            f"items[{position}] is a message, so it needs a role, and content that is a string or a list of parts.",
            param="items",
        )
    return Line("recalled" if content.lstrip().startswith(_RECALL_HEADING) else _ROLES.get(role, "tool"), content)


def _strings(item: Mapping[str, Any]) -> Iterator[str]:
    """What a tool returned. Arguments are left out: they often repeat the user, who must not count as the echo."""
    pending = [item.get(field) for field in ("output", "results", "result", "memories")]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping | list):
            pending += value.values() if isinstance(value, Mapping) else value
