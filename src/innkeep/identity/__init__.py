"""Who is asking, and for whom."""

from innkeep.identity.actor import Actor
from innkeep.identity.callers import Caller, Role
from innkeep.identity.subjects import Subject

__all__ = ["Actor", "Caller", "Role", "Subject"]
