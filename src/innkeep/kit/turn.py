"""What an agent can do about its running turn."""

from pathlib import Path

from .errors import InnkeepError
from .transport import SANDBOX, request_context


async def hand_off(agent: str) -> None:
    """Name who answers next in this conversation. It counts once this turn has completed."""
    await SANDBOX.request("POST", "/handoffs", {"agent": agent})


def user_folder() -> Path:
    """A folder for the running turn's user alone, for agents in shared sessions.

    It keeps honest code from mixing users up. Other code in the session, and the files API, can still read it.
    """
    context = request_context()
    if context is None or not context.user_id:
        raise InnkeepError("There is no running turn here, and so no user. Call user_folder() from the handler.")
    folder: Path = Path.home() / "users" / context.user_id
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
