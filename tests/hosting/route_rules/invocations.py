from tests.hosting.route_rules import SECRET, Rule
from tests.support import SAMPLE_AGENTS

INVOCATIONS = "/agents/{agent}/endpoint/protocols/invocations"
COUNTER = {"agent": "counter"}
IN_SESSION = {"agent_session_id": "{counter_session}"}

PUBLIC = [
    Rule(f"POST {INVOCATIONS}", 403, query=IN_SESSION, content=b"hello", ids=COUNTER),
    Rule(f"GET {INVOCATIONS}/docs/openapi.json", 403, query=IN_SESSION, ids=COUNTER),
    Rule(f"GET {INVOCATIONS}/{{invocation_id}}", 404, ids=COUNTER),
    Rule(f"POST {INVOCATIONS}/{{invocation_id}}/cancel", 404, ids=COUNTER),
]


def furnish(world):
    agent = world.inn.deploy(SAMPLE_AGENTS / "counter")
    answer = world.first.http.post(INVOCATIONS.format(agent=agent), content=SECRET).raise_for_status()
    world.ids["counter_session"] = answer.headers["x-agent-session-id"]
    world.ids["invocation_id"] = answer.headers["x-agent-invocation-id"]
