from tests.hosting.route_rules import ADMIN, OPEN, OWN, Rule

PUBLIC = [
    Rule("GET /", OPEN),
    Rule("GET /console", OPEN),
    Rule("GET /console/{path}", OPEN, ids={"path": "main.js"}),
    Rule("GET /console/me", OWN),
    Rule("POST /console/links", ADMIN, destroys=True),
    Rule("POST /console/sign-in", 401, destroys=True),
]
PLATFORM = []
