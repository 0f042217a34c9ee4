"""A small async library for authors of agents, and of the applications in front of them.

Every sandbox can import it, and importing it needs only the standard library. Requests use aiohttp, which the
AgentServer SDK brings; models are the author's own Pydantic classes. `innkeep.kit.framework` is for Agent Framework.
"""

from .allow_list import across_handoff
from .app import App, SessionPool, User
from .delegate import Delegate
from .errors import ContractError, InnkeepError, NotFound, NotReader, NotWriter, SchemaViolation, StaleVersion
from .memory import Memories, Memory
from .responses import Answer
from .turn import hand_off, user_folder
from .workflow import OWNER, Accepted, Proposal, Value, Workflow

__all__ = [
    "OWNER",
    "Accepted",
    "Answer",
    "App",
    "ContractError",
    "Delegate",
    "InnkeepError",
    "Memories",
    "Memory",
    "NotFound",
    "NotReader",
    "NotWriter",
    "Proposal",
    "SchemaViolation",
    "SessionPool",
    "StaleVersion",
    "User",
    "Value",
    "Workflow",
    "across_handoff",
    "hand_off",
    "user_folder",
]
