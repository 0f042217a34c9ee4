import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from openai import APIStatusError

from innkeep.db.tables.between import workflows
from innkeep.errors import Invalid
from innkeep.workflows import schemas
from tests.between.support import program, records, run
from tests.support import files_holding, until

LIST = {"type": "array", "items": {"type": "string"}}
VALUES = {
    "bookings": {"schema": LIST, "writer": "aide", "readers": ["head"]},
    "day": {"schema": {"type": "string"}, "writer": "aide"},
    "discount": {"schema": {"type": "integer", "maximum": 50}, "writer": "aide"},
    "count": {"schema": {"type": "integer"}, "writer": "@owner"},
}
ACTS = """
async def get(name, workflow="current", **options):
    return (await platform("GET", f"/workflows/{workflow}/values/{name}", **options))[1]
async def propose(name, value, **more):
    return (await platform("POST", f"/workflows/current/values/{name}:propose", {"value": value, **more}))[1]
async def accept(name, proposal, version, **options):
    body = {"proposal_id": proposal, "if_version": version}
    return (await platform("POST", f"/workflows/current/values/{name}:accept", body, **options))[1]
"""


class Flow:
    """A workflow that a client makes, and sends with each turn."""

    def __init__(self, guest, **fields):
        self.guest = guest
        self.id = guest.http.post("/workflows", json={"values": VALUES, **fields}).raise_for_status().json()["id"]
        self.path = f"/workflows/{self.id}"

    def run(self, agent, code, **options):
        return run(self.guest, agent, ACTS, code, extra_headers={"x-innkeep-workflow-id": self.id}, **options)

    def value(self, name):
        return self.guest.http.get(f"{self.path}/values/{name}").json()

    def propose(self, name, value, **fields):
        return self.guest.http.post(f"{self.path}/values/{name}:propose", json={"value": value, **fields})

    def accept(self, name, proposal, version):
        body = {"proposal_id": proposal, "if_version": version}
        return self.guest.http.post(f"{self.path}/values/{name}:accept", json=body)


def test_a_specialist_proposes_and_the_writer_accepts(ana, aide, third):
    flow = Flow(ana)
    specialist = program(ACTS, "result = await propose('day', 'Friday', evidence=[{'source': 'calendar'}])")
    code = f"""
    proposal = (await call("third", {specialist!r}))["result"]
    result = await get("day"), await accept("day", proposal["id"], 0)
    """
    before, accepted = flow.run(aide, code)
    assert (before["version"], before["accepted"]) == (0, None)
    assert flow.value("day")["accepted"] == accepted
    shown = [accepted[key] for key in ("value", "version", "author", "evidence")]
    assert shown == ["Friday", 1, "third", [{"source": "calendar"}]]
    assert accepted["turn_id"] == records(ana, workflow_id=flow.id)[0]["callee_turn_id"]


def test_each_wrong_write_has_its_own_error_and_changes_nothing(inn, ana, aide, third):
    flow = Flow(ana)
    first, second = (flow.propose("discount", value).json()["id"] for value in (10, 20))
    flow.run(aide, f"await accept('discount', {first!r}, 0)")
    before = ana.http.get(flow.path).json(), ana.http.get(f"{flow.path}/proposals").json()

    posing = {"x-agent-name": "aide", "x-innkeep-writer": "aide"}
    wrong = [
        flow.run(third, f"result = await accept('discount', {second!r}, 1, headers={posing!r})"),
        flow.accept("discount", second, 1).json(),
        *flow.run(
            aide,
            f"""
            result = [await accept("discount", {second!r}, version) for version in (0, 2)]
            result += [await propose("discount", 51), await propose("discount", 5, author="third")]
            result += [await accept("day", {second!r}, 0), await propose("rebate", 5)]
            """,
        ),
    ]
    assert [answer["error"]["code"] for answer in wrong] == [
        *("not_writer", "not_writer", "stale_version", "stale_version", "schema_violation", "invalid_request"),
        *("proposal_not_found", "value_not_declared"),
    ]
    assert wrong[2]["error"]["details"][0]["version"] == 1
    assert inn.admin.http.post(f"{flow.path}/values/count:propose", json={"value": 1}).status_code == 404
    assert (inn.admin.http.get(flow.path).json(), inn.admin.http.get(f"{flow.path}/proposals").json()) == before


def test_a_replayed_accept_is_harmless(ana):
    flow = Flow(ana)
    first, second = (flow.propose("count", value).json()["id"] for value in (1, 2))
    accepted = flow.accept("count", first, 0).json()
    assert flow.accept("count", first, 0).json() == accepted
    flow.accept("count", second, 1).raise_for_status()
    assert [flow.accept("count", first, version).json() for version in (0, 2)] == [accepted] * 2
    assert (flow.value("count")["version"], flow.value("count")["accepted"]["value"]) == (2, 2)


def test_racing_accepts_lose_no_update(ana):
    flow = Flow(ana)

    def add_one(_):
        while True:
            seen = flow.value("count")
            proposal = flow.propose("count", (seen["accepted"] or {"value": 0})["value"] + 1).json()
            if (answer := flow.accept("count", proposal["id"], seen["version"])).is_success:
                return answer.json()["version"]
            assert answer.json()["error"]["code"] == "stale_version"

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(add_one, range(30))) == list(range(1, 31))
    assert flow.value("count")["accepted"]["value"] == 30


def test_only_readers_see_a_value_and_only_the_writer_sees_others_proposals(ana, head, aide, third):
    flow = Flow(ana)
    proposal = flow.propose("bookings", ["Ritz"]).json()["id"]
    flow.run(aide, f"await accept('bookings', {proposal!r}, 0)")
    code = f"""
    paths = "", "/values/bookings", "/proposals", "/proposals/{proposal}"
    result = [await platform("GET", "/workflows/current" + path) for path in paths]
    """
    seen = {
        agent: [(status, "Ritz" in str(body)) for status, body in flow.run(agent, code)]
        for agent in (aide, head, third)
    }
    assert seen[aide] == [(200, True)] * 4
    assert seen[head] == [(200, True), (200, True), (200, False), (404, False)]
    assert seen[third] == [(200, False), (403, False), (200, False), (404, False)]


def test_a_sandbox_reaches_only_the_workflow_of_its_turn(ana, bo, aide, third):
    flow, other = Flow(ana), Flow(ana)
    session = f"flows-{ana.name}"
    code = f"result = [(await get('day', each)).get('version') for each in ({flow.id!r}, {other.id!r})]"
    assert flow.run(aide, code, session=session) == [0, None]
    assert run(ana, aide, ACTS, code, session=session) == [None, None]
    passing_on = f"result = await call('third', headers={{'x-innkeep-workflow-id': {other.id!r}}})"
    assert flow.run(aide, passing_on, session=session)["status"] == 404
    assert bo.http.get(flow.path).status_code == 404


def test_an_agent_finds_its_own_workflow_again_and_each_user_of_a_shared_session_has_one(ana, bo, aide):
    opening = "result = (await platform('POST', '/workflows', {!r}))[1]".format
    shared = {"session": f"both-{ana.name}", "extra_headers": {"x-innkeep-session-sharing": "shared"}}
    anas, bos, again = (run(guest, aide, opening({"values": VALUES}), **shared) for guest in (ana, bo, ana))
    assert anas["id"] == again["id"] != bos["id"]
    assert run(bo, aide, ACTS, f"result = await get('day', {anas['id']!r})", **shared)["error"]["code"] == "not_found"
    usurping = {"values": VALUES | {"count": {"schema": {}, "writer": "aide"}}}
    assert run(ana, aide, opening(usurping), **shared)["error"]["code"] == "workflow_differs"
    assert (
        run(ana, aide, ACTS, "result = await get('day', call_id=None)", **shared)["error"]["code"] == "call_id_required"
    )


def test_a_workflow_outlives_a_restart_and_not_its_ttl(start_inn):
    inn, marker = start_inn("--sweep-interval=0.2"), uuid.uuid4().hex
    ana = inn.user("ana")
    kept, brief = Flow(ana), Flow(ana, ttl_seconds=3600)
    kept.accept("count", kept.propose("count", 7).json()["id"], 0).raise_for_status()
    brief.propose("day", marker).raise_for_status()
    inn.server.kill()
    with inn.database() as database:
        database.write_now(lambda db: db.execute(workflows.update().filter_by(id=brief.id).values(expires_at=1)))
    inn.start()
    assert kept.value("count")["accepted"]["value"] == 7
    assert ana.http.get(brief.path).status_code == 404
    assert [each["id"] for each in ana.http.get("/workflows").json()["data"]] == [kept.id]
    until(lambda: not files_holding(inn, marker))
    assert ana.http.get(Flow(ana, ttl_seconds=0.000001).path).status_code == 404


def test_case_the_second_writer_does_not_erase_the_first(ana, aide):
    """Both turns read version 0 before either writes."""
    flow, session = Flow(ana), f"race-{ana.name}"
    code = """
    seen, result = await get("bookings"), []
    (home / MINE).touch()
    while not ((home / "hotel").exists() and (home / "train").exists()):
        await asyncio.sleep(0.02)
    while True:
        proposal = await propose("bookings", (seen["accepted"] or {"value": []})["value"] + [MINE])
        if not (error := (await accept("bookings", proposal["id"], seen["version"])).get("error")):
            break
        result.append([error["code"], error["details"][0]["version"]])
        seen = await get("bookings")
    """
    with ThreadPoolExecutor() as threads:
        errors = threads.map(
            lambda mine: flow.run(aide, code.replace("MINE", repr(mine)), session=session), ["hotel", "train"]
        )
    assert sorted(errors) == [[], [["stale_version", 1]]]
    assert sorted(flow.value("bookings")["accepted"]["value"]) == ["hotel", "train"]


def test_case_a_failed_steps_proposal_is_never_accepted(ana, aide):
    flow, session = Flow(ana), f"crash-{ana.name}"
    with pytest.raises(APIStatusError, match="stopped before it finished"):
        flow.run(aide, "await propose('discount', 30)\nos._exit(1)", session=session)
    flow.run(aide, "await accept('day', (await propose('day', 'Friday'))['id'], 0)", session=session)
    assert (flow.value("day")["accepted"]["value"], flow.value("discount")["accepted"]) == ("Friday", None)
    left = ana.http.get(f"{flow.path}/proposals", params={"name": "discount"}).json()["data"]
    assert [(proposal["value"], proposal["version"]) for proposal in left] == [(30, None)]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "'text'"),
        ({"$ref": "other.json"}, "same schema"),
        ({"$ref": "#/$defs/missing"}, "same schema"),
        ({"$ref": "#/const", "const": {"type": 5}}, "5"),
        ({"pattern": "(?=a)"}, "RE2"),
        ({"items": {"$schema": schemas.DIALECT}}, "`$schema`"),
        ({"$schema": "draft-07"}, "2020-12"),
    ],
)
def test_an_unusable_schema_is_refused_with_the_cause(ana, schema, cause):
    error = ana.http.post("/workflows", json={"values": {"v": {"schema": schema, "writer": "a"}}}).json()["error"]
    assert error["code"] == "invalid_schema"
    assert cause in error["message"]


def test_a_value_that_json_or_the_limit_does_not_allow_is_refused(ana):
    flow = Flow(ana)
    assert flow.propose("day", "x" * 300_000).status_code == 413
    answer = ana.http.post(f"{flow.path}/values/count:propose", content=b'{"value": 1, "evidence": [NaN]}')
    assert answer.status_code == 400
    assert flow.propose("day", "nul \0 and 日本語").json()["value"] == "nul \0 and 日本語"


def test_no_schema_makes_a_check_run_away(monkeypatch):
    with pytest.raises(schemas.Breach):
        schemas.check_value("v", {"pattern": "^(a+)+$"}, "a" * 10_000 + "!")
    schemas.check_value("v", {"uniqueItems": True}, [{"n": n} for n in range(20_000)])
    monkeypatch.setattr(schemas, "CHECK_SECONDS", 0.05)
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}
    for schema in ({"$schema": schemas.DIALECT, "$ref": "#/$defs/0", "$defs": doubling}, {"$ref": "#"}):
        with pytest.raises(Invalid, match="too costly"):
            schemas.check_value("v", schema, 1)


ATOMS = st.sampled_from([None, 0, 1, 1.0, True, False, "", "1"])
JSON = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner), max_leaves=3
)


@given(JSON, JSON)
def test_items_are_unique_unless_the_library_holds_them_equal(one, other):
    try:
        schemas.check_value("v", {"uniqueItems": True}, [one, other])
    except schemas.Breach:
        assert Draft202012Validator({"const": one}).is_valid(other)
    else:
        assert not Draft202012Validator({"const": one}).is_valid(other)
