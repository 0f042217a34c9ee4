"""What the memory package takes and returns."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

Kind = Literal["user_profile", "chat_summary", "procedural"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, slots=True)
class Memory:
    id: str
    scope: str
    kind: Kind
    content: str
    version: int
    revision: int
    """The scope's revision when this was last stated or changed. Higher is newer."""
    extracted: bool
    conversation: str | None
    writer: str
    created_at: float
    updated_at: float
    expires_at: float | None

    @property
    def thread(self) -> str:
        """Shared by memories that were said in one flow of talk."""
        return (self.conversation or "") if self.extracted else self.id

    def to_wire(self) -> dict[str, Any]:
        return {
            "memory_id": self.id,
            "scope": self.scope,
            "kind": self.kind,
            "content": self.content,
            "updated_at": int(self.updated_at),
            "created_at": int(self.created_at),
            "expires_at": self.expires_at and int(self.expires_at),
            "version": self.version,
            "source": self.conversation or "unknown",
            "writer": self.writer,
        }


@dataclass(frozen=True, slots=True)
class Candidate:
    """Something an extractor proposes to keep."""

    kind: Kind
    content: str
    evidence: str
    """The user's own words that it rests on."""
    replaces: tuple[Memory, ...] = ()
