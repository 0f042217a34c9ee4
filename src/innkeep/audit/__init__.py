"""The audit trail: who did what, for whom, and why it was allowed or refused. It holds no content and no name."""

from innkeep.audit.events import Event, Kind, record
from innkeep.audit.trail import Trail

__all__ = ["Event", "Kind", "Trail", "record"]
