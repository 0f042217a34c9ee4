from tests.hosting.route_rules import ADMIN, OWN, Rule

PUBLIC = [
    Rule("GET /agents", OWN),
    Rule("GET /agents/{agent}", OWN),
    Rule("GET /agents/{agent}/versions", OWN),
    Rule("GET /agents/{agent}/versions/{version}", OWN),
    Rule("POST /agents", ADMIN),
    Rule("POST /agents/{agent}", ADMIN),
    Rule("POST /agents/{agent}/versions", ADMIN),
    Rule("PATCH /agents/{agent}", ADMIN, json={"agent_card": {"version": "2"}}),
    Rule("POST /agents/{agent}:enable", ADMIN),
    Rule("POST /agents/{agent}:disable", ADMIN),
    Rule("DELETE /agents/{agent}", ADMIN, query={"force": "true"}),
    Rule("DELETE /agents/{agent}/versions/{version}", ADMIN, query={"force": "true"}),
    Rule("GET /agents/{agent}/versions/{version}/build_log", ADMIN),
    Rule("GET /agents/{agent}/code:download", ADMIN),
]
