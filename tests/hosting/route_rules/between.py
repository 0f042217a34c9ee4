from tests.hosting.route_rules import OWN, SECRET, Rule
from tests.support import SAMPLE_AGENTS

WORKFLOW = "/workflows/{workflow_id}"
VALUE = WORKFLOW + "/values/{name}"
CALLEE = {"agent": "callee"}
CALLED = {"response_id": "{called_id}"}
NEW = {"name": "another", "values": {"note": {"schema": {}, "writer": "@owner"}}}


def _of_both(name):
    ids = {"name": name}
    return [
        Rule("POST /workflows", OWN, json=NEW),
        Rule(f"GET {WORKFLOW}", 404),
        Rule(f"GET {VALUE}", 404, ids=ids),
        Rule(f"POST {VALUE}:propose", 404, json={"value": "another"}, ids=ids),
        Rule(f"POST {VALUE}:accept", 404, json={"proposal_id": f"{{{name}_proposal}}", "if_version": 0}, ids=ids),
        Rule(f"GET {WORKFLOW}/proposals", 404),
        Rule(f"GET {WORKFLOW}/proposals/{{proposal_id}}", 404, ids={"proposal_id": f"{{{name}_proposal}}"}),
    ]


PUBLIC = [
    *_of_both("owners"),
    Rule("GET /workflows", OWN),
    Rule(f"DELETE {WORKFLOW}", 404, destroys=True),
    Rule("GET /calls", OWN),
    Rule("GET /calls/{call_id}", 404, ids={"call_id": "{agent_call_id}"}),
    Rule(
        "POST {openai}/responses",
        404,
        json={"input": "pass", "agent_reference": {"type": "agent_reference", "name": "{agent}"}},
        headers={"x-innkeep-workflow-id": "{workflow_id}"},
    ),
]
_CALL = {"input": "pass", "agent_reference": {"type": "agent_reference", "name": "callee"}}
PLATFORM = [
    *_of_both("agents"),
    Rule("POST {openai}/responses", (403, 404), json=_CALL | {"previous_response_id": "{called_id}"}, ids=CALLEE),
    Rule("POST {openai}/responses", 403, json=_CALL | {"agent_session_id": "{callee_session_id}"}, ids=CALLEE),
    Rule("GET {openai}/responses/{response_id}", 404, ids=CALLED),
    Rule("DELETE {openai}/responses/{response_id}", 404, ids={"response_id": "{upstream_id}"}, destroys=True),
    Rule(
        "POST /agents/{agent}/endpoint/protocols/invocations",
        403,
        query={"agent_session_id": "{callee_session_id}"},
        ids=CALLEE,
    ),
    Rule("POST /handoffs", (400, 409), json=CALLEE),
]


def furnish(world):
    world.inn.deploy(SAMPLE_AGENTS / "probe", "callee")

    def post(path, body):
        status, answer = world.run(world.first, f"result = await platform('POST', {path!r}, {body!r})")
        assert status == 200, answer
        return answer

    called = post("/openai/v1/responses", _CALL | {"input": f"result = {SECRET!r}"})
    world.ids |= {"called_id": called["id"], "callee_session_id": called["agent_session_id"]}
    world.ids["agent_call_id"] = world.first.http.get("/calls").json()["data"][0]["id"]
    writers = {"owners": "@owner", "agents": world.ids["agent"]}
    declared = {name: {"schema": {}, "writer": writer} for name, writer in writers.items()}
    world.ids["workflow_id"] = post("/workflows", {"values": declared})["id"]
    for name in writers:
        proposal = post(world.fill(f"{VALUE}:propose", {"name": name}), {"value": SECRET})
        world.ids[f"{name}_proposal"] = proposal["id"]
