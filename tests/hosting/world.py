"""A server on which one user has one of everything, and ways to ask for it as someone else."""

import json
import re
from dataclasses import dataclass, replace
from urllib.parse import urlencode

import httpx
from sqlalchemy import select

from innkeep.db.tables import metadata
from innkeep.settings import PROJECT_PATH
from tests.hosting.route_rules import SECRET, areas
from tests.support import SAMPLE_AGENTS, said, until

# The server updates these by itself, or whenever a session is used.
DRIFTING = ("used_at", "disk_bytes")
# A call's record is closed just after its answer is sent.
OPEN_CALLS = select(metadata.tables["calls"]).filter_by(status="in_progress")
FROM_SANDBOX = """
import aiohttp, yarl
own = os.environ["IDENTITY_HEADER"]
headers = {{"authorization": "Bearer " + own, "x-identity-header": own, "x-agent-foundry-call-id": call_id}}
url = yarl.URL(os.environ["FOUNDRY_PROJECT_ENDPOINT"].removesuffix({project!r}) + {target!r}, encoded=True)
async with aiohttp.request({method!r}, url, data={body!r} or None, headers=headers | {headers!r}) as answer:
    result = answer.status, list(answer.headers.items()), (await answer.read()).hex()
"""


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes

    def with_headers(self, headers):
        return replace(self, headers=self.headers | headers)


class World:
    def __init__(self, inn, database):
        self.inn, self._database, self._areas = inn, database, areas()
        self._sessions = {}
        self.first = inn.user("ana")
        agent = inn.deploy(
            SAMPLE_AGENTS / "probe", metadata={"calls": "callee"}, environment_variables={"PASSWORD": SECRET}
        )
        self.ids = {"agent": agent, "version": "1"}
        hello = said(self.first.say(agent, "pass"))
        self.ids["session_id"] = self._sessions[self.first] = hello["session"]
        self.ids["subject_id"] = hello["user"]
        for area in self._areas:
            getattr(area, "furnish", lambda _: None)(self)

    def fill(self, template, ids=None):
        """`template`, of any JSON shape, with real ids."""
        names = self.ids | {name: self.fill(value) for name, value in (ids or {}).items()}
        return json.loads(re.sub(r"\{(\w+)\}", lambda name: names[name[1]], json.dumps(template)))

    def request(self, route, rule):
        path, query, body, headers = self.fill([route.path, rule.query, rule.json, rule.headers], rule.ids)
        target = f"{path}?{urlencode(query | {'api-version': 'v1'})}"
        if body is None:
            return Request(route.method, target, headers, rule.content or b"")
        return Request(route.method, target, {"content-type": "application/json"} | headers, json.dumps(body).encode())

    def send(self, guest, request):
        """To the public port. An empty header is left out."""
        url = self.inn.url.removesuffix(PROJECT_PATH) + request.target
        built = guest.http.build_request(request.method, url, headers=request.headers, content=request.body)
        for name in [name for name, value in request.headers.items() if not value]:
            del built.headers[name]
        return guest.http.send(built)

    def send_from_sandbox(self, guest, request, session=None):
        status, headers, body = self.run(guest, FROM_SANDBOX.format(project=PROJECT_PATH, **vars(request)), session)
        return httpx.Response(status, headers=headers, content=bytes.fromhex(body))

    def run(self, guest, code, session=None):
        """The `result` of Python that runs in the guest's sandbox. The turn is not stored."""
        reply = said(guest.say(self.ids["agent"], code, session=session or self._sessions.get(guest), store=False))
        if session is None:
            self._sessions[guest] = reply["session"]
        assert not str(reply["result"]).startswith("raised"), self.inn.session_log(self.ids["agent"], reply["session"])
        return reply["result"]

    def rows(self):
        """Every row of every table but the journals, as text, without the columns that drift."""
        journals = {table for area in self._areas for table in getattr(area, "JOURNALS", ())}
        journals |= {"servers", "leases", "page_ends"}  # on PostgreSQL, they change with no request or with a listing
        tables = [table for table in metadata.tables.values() if table.name not in journals]
        queries = {table.name: select(*(c for c in table.c if c.name not in DRIFTING)) for table in tables}
        until(lambda: not self._database.read_now(lambda db: db.execute(OPEN_CALLS).first()))
        return self._database.read_now(
            lambda db: {f"{name}{tuple(row)}" for name, query in queries.items() for row in db.execute(query)}
        )

    def observed(self):
        return [area.observe(self) for area in self._areas if hasattr(area, "observe")]
