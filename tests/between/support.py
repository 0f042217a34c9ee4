"""Code for the probe agent to run."""

from textwrap import dedent

from tests.support import said, until

PRELUDE = """
import json
async def raw(agent, code="pass", headers=None, call_id=None, **fields):
    body = {"input": code, "agent_reference": {"type": "agent_reference", "name": agent}, **fields}
    return await platform("POST", "/openai/v1/responses", body, call_id=call_id, headers=headers)
async def call(agent, code="pass", **options):
    status, answer = await raw(agent, code, **options)
    if status != 200:
        return {"status": status, **answer["error"]}
    return {"id": answer["id"], **json.loads(answer["output"][0]["content"][0]["text"])}
await asyncio.sleep(0)
"""
# A callee that says when it has begun, and when it has been cancelled.
WAITING = """
(home / "begun").touch()
try:
    await cancelled.wait()
finally:
    (home / "cancelled").touch()
"""


def program(*pieces):
    """With `call`, which sends no call id, as a stock client does, and gives the callee's reply or the error."""
    return PRELUDE + "\n".join(map(dedent, pieces))


def turn(guest, agent, *pieces, **options):
    """The probe's reply, with the response's `id`."""
    response = guest.say(agent, program(*pieces), **options)
    return {"id": response.id, **said(response)}


def run(guest, agent, *pieces, **options):
    return turn(guest, agent, *pieces, **options)["result"]


def records(guest, **filters):
    return guest.http.get("/calls", params={"order": "asc", "limit": 100, **filters}).raise_for_status().json()["data"]


def ended(guest, **filters):
    """A call's end is recorded just after its reply has gone."""
    return until(lambda: all(each["ended_at"] for each in records(guest, **filters))) and records(guest, **filters)


def has_file(guest, agent, session, name):
    path = f"/agents/{agent}/endpoint/sessions/{session}/files/content"
    return guest.http.get(path, params={"path": name}).is_success
