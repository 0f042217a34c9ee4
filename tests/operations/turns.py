"""Code for the probe agent, and plain ways to send it."""

import json
from textwrap import indent

from tests.support import until

OPENAI = "/agents/probe/endpoint/protocols/openai"
SESSIONS = "/agents/probe/endpoint/sessions"


def under_way(source):
    """Code that runs once the response has begun, which is when a background turn is accepted. It marks its start."""
    return f"async def work():\n (home / 'began').touch()\n{indent(source, ' ')}\n yield 'done'\npieces = work()"


WAIT_FOR_GO = under_way("""
while not ((home / "go").exists() or cancelled.is_set() or context.shutdown.is_set()):
    await asyncio.sleep(0.02)
""")
UNTIL_CANCELLED = under_way("yield 'so far'; await cancelled.wait()")


def post(user, source, session=None, **options):
    return user.http.post(f"{OPENAI}/responses", json={"input": source, "agent_session_id": session, **options})


def last_event(answer):
    return json.loads(answer.text.rpartition("\ndata:")[2])


def upload(user, session, path, content=b""):
    return user.http.put(f"{SESSIONS}/{session}/files/content", params={"path": path}, content=content)


def download(user, session, path):
    return user.http.get(f"{SESSIONS}/{session}/files/content", params={"path": path})


def wait_until_begun(user, session):
    until(lambda: download(user, session, "began").is_success)


def statuses(user):
    return {session.agent_session_id: session.status for session in user.project.agents.list_sessions("probe")}


def stored(user, response_id):
    return user.http.get(f"{OPENAI}/responses/{response_id}").json()


def ended(user, response_id):
    until(lambda: stored(user, response_id)["status"] not in ("queued", "in_progress"))
    return stored(user, response_id)
