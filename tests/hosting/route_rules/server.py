from tests.hosting.route_rules import OPEN, OWN, Rule

PUBLIC = [
    Rule("GET /healthz", OPEN),
    Rule("GET /openapi.json", OPEN),
    Rule("GET /docs", OPEN),
    Rule("GET /docs/oauth2-redirect", OPEN),
    Rule("GET /docs/static/{path}", OPEN, ids={"path": "swagger-ui.css"}),
]
PLATFORM = [Rule("GET /token", OWN)]
