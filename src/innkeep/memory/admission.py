"""The one step that every write passes. It is code, so no model and no wording can talk its way past it."""

import re
from collections.abc import Iterable, Sequence

from innkeep.errors import Invalid
from innkeep.memory import secrets
from innkeep.memory.policy import Policy
from innkeep.memory.records import Candidate, Kind
from innkeep.memory.smalltalk import is_small_talk
from innkeep.memory.text import fold, terms, words
from innkeep.memory.transcript import Line

REASONS = {
    "credential": "it holds a password, key or token. Leave that out, and keep it in a secret store",
    "payment_card": "it holds a payment card number. Leave the number out",
    "empty": "it holds no text",
    "kind_not_allowed": "this store does not keep that kind. See its options and its allowed_kinds metadata",
    "denied_pattern": "it matches the store's denied_patterns metadata",
    "too_long": "it is longer than the store's max_memory_characters. Split it into separate facts",
    "scope_full": "the scope holds the store's max_memories_per_scope. Delete some, or give the store a TTL",
    "echo": "it repeats system, tool or recalled text",
    "no_evidence": "its evidence is not something the user said",
    "unsupported": "it says more than its evidence does",
    "malformed": "the chat model did not give it in the form that was asked for",
}
_RUN = 4  # words; shorter matches happen by chance
_FRAMING = frozenset({"the", "user", "system", "tool", "says", "said", "note", "remember", "that", "please"})
_NUMBER = re.compile(r"\d+")
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


class Refused(Invalid):
    code = "memory_refused"

    def __init__(self, reason: str) -> None:
        message = f"The memory was refused ({reason}): {REASONS[reason]}."
        super().__init__(message, param="content", details={"reason": reason})
        self.reason = reason


def objection(policy: Policy, kind: Kind, content: str) -> str | None:
    """Why the store will not keep this, whoever writes it."""
    if not content.strip():
        return "empty"
    if len(content) > policy.max_characters:
        return "too_long"
    if found := secrets.scrub(content)[1]:
        return min(found)
    if kind not in policy.kinds:
        return "kind_not_allowed"
    return "denied_pattern" if is_denied(policy, content) else None


def is_denied(policy: Policy, text: str) -> bool:
    return bool(policy.denied and (policy.denied.search(text) or policy.denied.search(fold(text))))


class Testimony:
    """What a transcript shows the user to have said, as against what was put in front of them."""

    def __init__(self, lines: Sequence[Line]) -> None:
        own: set[int] = set()
        self._foreign: set[int] = set()
        said = []
        for role, text, _ in lines:
            # Whoever says a thing first is its author: a tool that repeats the user does not make the user an echo.
            if role == "user":
                said.append(spoken := words(text))
                own.update(run for run in _runs(spoken) if run not in self._foreign)
            elif role != "assistant":
                self._foreign.update(run for run in _runs(words(text)) if run not in own)
        self._said = "\n".join(f" {' '.join(spoken)} " for spoken in said)

    def is_echo(self, text: str) -> bool:
        """One word of the user's own is enough to clear a sentence, since that is what a correction looks like."""
        spoken = words(text)
        echoed = {start + n for start, run in enumerate(_runs(spoken)) if run in self._foreign for n in range(_RUN)}
        return bool(echoed) and all(place in echoed or word in _FRAMING for place, word in enumerate(spoken))

    def objection(self, candidate: Candidate) -> str | None:
        """Why a chat model's candidate cannot be put down to the user."""
        evidence = candidate.evidence or ""
        if self.is_echo(candidate.content) or self.is_echo(evidence):
            return "echo"
        if f" {' '.join(words(evidence))} " not in self._said or is_small_talk(evidence):
            return "no_evidence"
        grounds = [evidence, *(memory.content for memory in candidate.replaces)]
        if not _numbers([candidate.content]) <= _numbers(grounds, spelled=True):
            return "unsupported"
        return "unsupported" if set(terms(candidate.content)).isdisjoint(terms(evidence)) else None


def _runs(spoken: list[str]) -> list[int]:
    return [hash(run) for run in zip(*(spoken[start:] for start in range(_RUN)), strict=False)]


def _numbers(texts: Iterable[str], spelled: bool = False) -> set[str]:
    text = fold(" ".join(texts))
    names = set(words(text)) if spelled else set()
    return {*_NUMBER.findall(text), *(str(number) for number, name in enumerate(_SPELLED) if name in names)}
