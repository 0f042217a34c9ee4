"""A store's settings: its Foundry definition, and the admission rules and grants in its metadata."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import re2  # type: ignore[import-untyped]
from pydantic import BaseModel, ConfigDict, Field

from innkeep.errors import Invalid
from innkeep.memory.records import KINDS, Kind

BUILTIN = "builtin"
MAX_CHARACTERS = 16_000
MAX_MEMORIES = 10_000

ModelName = Annotated[str, Field(min_length=1, max_length=256)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a setting that cannot be honoured is refused, never ignored

    user_profile_enabled: bool = True
    chat_summary_enabled: bool = True
    procedural_memory_enabled: bool = True
    user_profile_details: Annotated[str, Field(max_length=4000)] | None = None
    default_ttl_seconds: Annotated[int, Field(ge=0, le=100 * 365 * 86400)] = 0


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["default"] = "default"
    chat_model: ModelName
    embedding_model: ModelName
    options: Options = Options()


@dataclass(frozen=True)
class Policy:
    kinds: frozenset[Kind]
    denied: "re2._Regexp | None"
    max_characters: int
    max_memories: int
    readers: frozenset[str]

    @classmethod
    def of(cls, definition: Definition, metadata: Mapping[str, str]) -> "Policy":
        options = definition.options
        if options.user_profile_details and definition.chat_model == BUILTIN:
            raise Invalid(
                "The builtin extractor cannot follow user_profile_details. Name a chat model, or keep topics out "
                "with the store metadata denied_patterns.",
                param="definition.options.user_profile_details",
            )
        allowed = _names(metadata.get("allowed_kinds", "")) or frozenset(KINDS)
        if unknown := allowed.difference(KINDS):
            raise Invalid(f"allowed_kinds names {min(unknown)!r}. The kinds are {', '.join(KINDS)}.", param="metadata")
        enabled = (options.user_profile_enabled, options.chat_summary_enabled, options.procedural_memory_enabled)
        return cls(
            kinds=frozenset(kind for kind, on in zip(KINDS, enabled, strict=True) if on and kind in allowed),
            denied=_denied(metadata.get("denied_patterns", "")),
            max_characters=_limit(metadata, "max_memory_characters", MAX_CHARACTERS),
            max_memories=_limit(metadata, "max_memories_per_scope", MAX_MEMORIES),
            readers=_names(metadata.get("readers", "")),
        )


def _names(listed: str) -> frozenset[str]:
    return frozenset(name.strip() for name in listed.split(",") if name.strip())


def _limit(metadata: Mapping[str, str], key: str, ceiling: int) -> int:
    written = metadata.get(key, str(ceiling)).strip()
    if not (written.isdecimal() and len(written) < 10 and 1 <= int(written) <= ceiling):
        raise Invalid(f"The metadata {key} must be a whole number from 1 to {ceiling}.", param="metadata")
    return int(written)


def _denied(lines: str) -> "re2._Regexp | None":
    """One pattern a line. RE2 takes time linear in the text, so no pattern can be made to hang the server."""
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    patterns = [line.strip() for line in lines.splitlines() if line.strip()]
    try:
        for pattern in patterns:
            re2.compile(pattern, options)
        return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns), options) if patterns else None
    except re2.error as error:
        raise Invalid(
            f"denied_patterns holds {pattern!r}, which is not an RE2 regular expression. Write one pattern a line, "
            "without look-around or back-references.",
            param="metadata",
        ) from error
