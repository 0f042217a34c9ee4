"""What an access rule tells the audit trail about one decision."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Grounds:
    """Only fixed words, agents' names and ids that the server issued: whatever a client chose may be a name."""

    reason: str | None = None
    owner_id: str | None = None
    """The subject whose data was asked for."""
    resource: str | None = None
    agent: str | None = None
    caller_id: str | None = None
    """Who asked, where the request was refused before it had an Actor."""
