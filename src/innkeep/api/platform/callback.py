from innkeep.api.routing import Call
from innkeep.sessions.live import LiveSession


def sandbox_of(call: Call) -> LiveSession:
    assert call.sandbox, "only a sandbox's listener serves the platform's routes"
    return call.sandbox
