"""What the memory package takes and returns."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, get_args

Kind = Literal["user_profile", "chat_summary", "procedural"]
KINDS: tuple[Kind, ...] = get_args(Kind)
UNKNOWN_SOURCE = "unknown"

Usage = Counter[str]
"""Tokens spent: `embedding_tokens`, `input_tokens` and `output_tokens`."""


@dataclass(frozen=True, slots=True)
class Version:
    """What a memory said at one time, and where that came from."""

    version: int
    content: str
    evidence: str | None
    """The user's own words, if a chat model wrote the content."""
    source: str | None
    """The id of a conversation, or of a response outside any."""
    writer: str
    updated_at: float
    expires_at: float | None

    def describe(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "content": self.content,
            "evidence": self.evidence,
            "source": self.source or UNKNOWN_SOURCE,
            "writer": self.writer,
            "updated_at": int(self.updated_at),
            "expires_at": self.expires_at and int(self.expires_at),
        }

    def as_memory(self, memory_id: str, scope_id: str, kind: Kind, extracted: bool, created_at: float) -> "Memory":
        wording = (
            self.version,
            self.content,
            self.evidence,
            self.source,
            self.writer,
            self.updated_at,
            self.expires_at,
        )
        return Memory(*wording, memory_id, scope_id, kind, extracted, created_at)


@dataclass(frozen=True, slots=True)
class Memory(Version):
    id: str
    scope_id: str
    kind: Kind
    extracted: bool
    created_at: float

    @property
    def thread(self) -> str:
        """Shared by memories that were said in one flow of talk."""
        return thread_of(self.source) if self.extracted else self.id

    def to_wire(self, scope: str) -> dict[str, Any]:
        fixed = {"memory_id": self.id, "scope": scope, "kind": self.kind, "created_at": int(self.created_at)}
        return fixed | self.describe()


def thread_of(source: str | None) -> str:
    """Each turn of a response chain is a source of its own, so those count as one flow, with the unknown ones."""
    return "" if source is None or source.startswith(("resp_", "caresp_")) else source


@dataclass(frozen=True, slots=True)
class Candidate:
    """Something an extractor proposes to keep."""

    kind: Kind
    content: str
    evidence: str | None = None
    replaces: tuple[Memory, ...] = ()


def usage_to_wire(usage: Usage) -> dict[str, Any]:
    return {
        "embedding_tokens": usage["embedding_tokens"],
        "input_tokens": usage["input_tokens"],
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total(),
    }
